package meter

// dispatch describes a loop that opens with a jump table over a local:
//
//	loop  block ... block  local.get $next  br_table ...
//
// Go compiles every jump as "set $next, branch to the loop", so each would pay for a check.
// A forward jump can go straight to its block, which needs none and is faster too.
type dispatch struct {
	blocks int
	local  uint32
	labels []uint32 // the last is the default; empty if the loop has another shape
}

// readDispatch looks ahead at the first instructions of a loop.
func readDispatch(r reader) dispatch {
	var d dispatch
	for r.skip(opBlock, typeVoid) {
		d.blocks++
	}
	if !r.skip(opLocalGet) {
		return d
	}
	if d.local = r.u32(); !r.skip(opBrTable) {
		return d
	}
	d.labels = make([]uint32, r.count()+1)
	for i := range d.labels {
		d.labels[i] = r.u32()
	}
	return d
}

// shortcut returns the open block where a br to target is sure to end up: target itself,
// unless that is a dispatch loop whose local has just been set to a constant.
func (b *body) shortcut(target int) int {
	head, next := b.open[target], b.recent[1]
	if head.loop < 0 || b.recent[0] != localSet || next < 0 {
		return target
	}
	d := b.loops[head.loop].dispatch
	if len(d.labels) == 0 || d.local != b.setting {
		return target
	}
	label := d.labels[min(next, int64(len(d.labels)-1))]
	if int64(label) >= int64(d.blocks) {
		return target
	}
	// The block is ahead of us only while it is still open.
	depth := d.blocks - int(label)
	if i := target + depth; i < len(b.open) && b.open[i].id == head.id+depth {
		return i
	}
	return target
}
