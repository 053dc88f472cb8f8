// Package failover is the operator's side of a standby cluster: it checks a target, conducts a switch, and shows where a
// fleet stands. Package standby keeps the decisions, and has a sidecar follow them.
//
// An unplanned switch is the checks and one decision. A planned one takes these steps:
//
//  1. It waits for resends after a sidecar's restart, and until the mirror has what the source held then. Clients
//     still write, so a mirror that is stuck costs them nothing.
//  2. It takes the hold, and waits until each sidecar reports that it spools, and has nothing in flight or in doubt.
//  3. It waits until the mirror has the source's last records.
//  4. It reads the reports and the source's ends again, and goes back to step 2 if a sidecar has written since.
//  5. It decides, and the spools drain to the target, behind the mirror's copies.
//
// Only step 5 moves anything. Whatever ends the switch sooner, the hold ends too, and the spools drain to the source.
package failover
