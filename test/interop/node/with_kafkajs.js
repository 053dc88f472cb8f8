// Drives kafkajs with its defaults. program_test.go describes the commands.
const readline = require('node:readline')
const { CompressionTypes, Kafka, logLevel } = require('kafkajs')

const [command, bootstrap, topic, groupId, count] = process.argv.slice(2)
const logging = { logLevel: logLevel.WARN, logCreator: () => (entry) => console.error(JSON.stringify(entry.log)) }
const kafka = new Kafka({ brokers: [bootstrap], ...logging })

async function produce() {
  const decode = (field) => (field === 'NULL' ? null : field)
  const producer = kafka.producer()
  await producer.connect()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [codec, ...records] = line.split(' ')
    const messages = records.map((record) => {
      const [key, value] = record.split(':').map(decode)
      return { key, value, headers: { origin: 'interop' } }
    })
    await producer.send({ topic, messages, compression: codec === 'gzip' ? CompressionTypes.GZIP : CompressionTypes.None })
    console.log('sent')
  }
  await producer.disconnect()
}

async function offer() {
  const producers = new Map()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [broker, topic, settings, ...values] = line.split(' ')
    const pairs = settings.split(',').filter(Boolean).map((setting) => setting.split('='))
    const { acks, timeout, requestTimeout, retries } = Object.fromEntries(pairs.map(([name, value]) => [name, Number(value)]))
    if (!producers.has(topic)) {
      const retry = retries === undefined ? undefined : { retries }
      const producer = new Kafka({ brokers: [broker], requestTimeout, ...logging }).producer({ retry })
      producers.set(topic, producer.connect().then(() => producer))
    }
    const report = (outcome) => values.forEach((value) => console.log(topic, value, outcome))
    producers
      .get(topic)
      .then((producer) => producer.send({ topic, acks, timeout, messages: values.map((value) => ({ value })) }))
      .then(() => report('ok'), (error) => report(`failed ${error.message}`))
  }
}

async function consume() {
  const consumer = kafka.consumer({ groupId })
  await consumer.connect()
  await consumer.subscribe({ topic, fromBeginning: true })
  let left = Number(count)
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error))
    consumer.on(consumer.events.COMMIT_OFFSETS, () => left === 0 && resolve())
    consumer.run({
      eachMessage: async ({ message }) => {
        const headers = Object.entries(message.headers).map(([name, text]) => `${name}=${text}`)
        console.log(`${message.key ?? 'NULL'}:${message.value ?? 'NULL'} ${headers.join(',')}`)
        left--
      },
    })
  })
  await consumer.disconnect()
}

async function follow() {
  const consumer = kafka.consumer({ groupId })
  await consumer.connect()
  await consumer.subscribe({ topic })
  await consumer.run({ eachMessage: async ({ message }) => console.log(`${message.key}`) })
}

;({ produce, offer, consume, follow })[command]().catch((error) => {
  console.error(error)
  process.exit(1)
})
