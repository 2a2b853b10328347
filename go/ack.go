package millpond

// #include "bridge.h"
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

// AckHooks are the functions that run when a delivery is settled. There are four possible sequences: Commit;
// Abort; a Commit that fails or panics, then Abort; and Commit, then Undo. Any hook may be nil. The hooks
// usually run on an egress's thread, where a call that would wait for the pipeline fails with
// [ErrWouldDeadlock].
type AckHooks struct {
	Commit  func() error       // Every row of the delivery is confirmed.
	Abort   func(reason error) // Some row may not have arrived.
	Undo    func()             // The commit of a delivery that was merged with this one failed.
	Settled func(error)        // Runs once, last, with the final outcome: nil if the commit stands.
}

// ackState is an ack's hooks, with its outcome so far. The library calls one hook at a time.
type ackState struct {
	AckHooks
	outcome error
}

// An Ack is the acknowledgement of one delivery. It is spent when it is committed, aborted or pushed
// successfully. An Ack that is garbage-collected before it is spent aborts.
type Ack struct {
	handle *ownedHandle[*C.millpond_ack]
}

// NewAck makes an ack that runs these functions.
func NewAck(hooks AckHooks) *Ack {
	var ptr *C.millpond_ack
	callbacks := C.bridge_ack_hooks(newHandle(&ackState{AckHooks: hooks}))
	C.millpond_ack_new(&callbacks, &ptr, nil)
	return ownAck(ptr)
}

func ownAck(ptr *C.millpond_ack) *Ack {
	ack := new(Ack)
	ack.handle = newOwnedHandle(ack, ptr, func(ptr *C.millpond_ack) { C.millpond_ack_free(ptr) })
	return ack
}

func (a *Ack) take() (*C.millpond_ack, error) {
	defer runtime.KeepAlive(a)
	if a != nil {
		if ptr, ok := a.handle.take(); ok {
			return ptr, nil
		}
	}
	return nil, newError(ErrInvalid, "the ack is nil, or already spent")
}

func (a *Ack) putBack(ptr *C.millpond_ack) {
	a.handle.putBack(ptr)
	runtime.KeepAlive(a)
}

// passTo makes a C call that takes ownership of the ack if it succeeds. A nil ack is passed as NULL.
func (a *Ack) passTo(f func(*C.millpond_ack, errorOut)) error {
	if a == nil {
		return call(func(e errorOut) { f(nil, e) })
	}
	ptr, err := a.take()
	if err != nil {
		return err
	}
	if err = call(func(e errorOut) { f(ptr, e) }); err != nil {
		a.putBack(ptr)
	}
	return err
}

// CompositeAck spends acks to make one ack that commits them in order. If a commit fails, the earlier acks are
// undone in reverse order, and the ack that failed and all later ones are aborted.
func CompositeAck(acks ...*Ack) (*Ack, error) {
	var members []*C.millpond_ack
	var joined *C.millpond_ack
	var err error
	for _, ack := range acks {
		var member *C.millpond_ack
		if member, err = ack.take(); err != nil {
			break
		}
		members = append(members, member)
	}
	if err == nil {
		err = call(func(e errorOut) {
			C.millpond_ack_composite(unsafe.SliceData(members), C.size_t(len(members)), &joined, e)
		})
	}
	if err != nil {
		for i, member := range members {
			acks[i].putBack(member)
		}
		return nil, err
	}
	return ownAck(joined), nil
}

// Split splits the ack in two. The receiver becomes one half, and the other half is returned. The hooks commit
// when both halves have committed, and abort when either half aborts.
func (a *Ack) Split() (*Ack, error) {
	ptr, err := a.take()
	if err != nil {
		return nil, err
	}
	defer a.putBack(ptr)
	var other *C.millpond_ack
	if err := call(func(e errorOut) { C.millpond_ack_split(ptr, &other, e) }); err != nil {
		return nil, err
	}
	return ownAck(other), nil
}

// Commit commits the ack on this goroutine. If that fails, the ack is aborted.
func (a *Ack) Commit() error {
	ptr, err := a.take()
	if err != nil {
		return err
	}
	return call(func(e errorOut) { C.millpond_ack_commit(ptr, e) })
}

// Abort aborts the ack on this goroutine. It does nothing if the ack is spent, so it may be deferred.
func (a *Ack) Abort(reason error) {
	if reason == nil {
		reason = errors.New("the host aborted the ack")
	}
	if ptr, err := a.take(); err == nil {
		C.millpond_ack_abort(ptr, cMessage(reason))
	}
}

//export goMillpondCommit
func goMillpondCommit(handle C.uintptr_t) *C.millpond_error {
	if commit := handleValue[*ackState](handle).Commit; commit != nil {
		return toCError(callHost(nil, "an ack's Commit", commit), ErrAborted)
	}
	return nil
}

//export goMillpondAbort
func goMillpondAbort(handle C.uintptr_t, reason *C.millpond_error) {
	ack := handleValue[*ackState](handle)
	ack.outcome = readError(reason)
	if ack.Abort != nil {
		_ = callHost(nil, "an ack's Abort", func() error { ack.Abort(ack.outcome); return nil })
	}
}

//export goMillpondUndo
func goMillpondUndo(handle C.uintptr_t) {
	ack := handleValue[*ackState](handle)
	ack.outcome = newError(ErrAborted, "the commit was undone, since that of a delivery merged with it failed")
	if ack.Undo != nil {
		_ = callHost(nil, "an ack's Undo", func() error { ack.Undo(); return nil })
	}
}

//export goMillpondSettled
func goMillpondSettled(handle C.uintptr_t) {
	ack := handleValue[*ackState](handle)
	goMillpondDestroy(handle)
	if ack.Settled != nil {
		_ = callHost(nil, "an ack's Settled", func() error { ack.Settled(ack.outcome); return nil })
	}
}
