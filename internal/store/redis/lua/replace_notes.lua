-- Takes triples of a note's key, the body that it must still have, and its new body.
if not format then return 0 end
begin_writing(format)
for at = 1, #ARGV, 3 do
  if call('HGET', NOTES, ARGV[at]) == ARGV[at + 1] then call('HSET', NOTES, ARGV[at], ARGV[at + 2]) end
end
return 0
