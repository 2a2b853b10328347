package millpond

import (
	"runtime"
	"sync"
)

// sharedHandle is a C handle that many goroutines use at once. After retire, the last user frees it. So no
// goroutine holds the lock while the library runs.
type sharedHandle[P any] struct {
	mu      sync.Mutex
	ptr     P
	free    func(P)
	users   int
	retired bool
}

// use runs f and returns true, unless the handle is retired.
func (s *sharedHandle[P]) use(f func(P)) bool {
	s.mu.Lock()
	if s.retired {
		s.mu.Unlock()
		return false
	}
	s.users++
	s.mu.Unlock()
	defer s.leave()
	f(s.ptr)
	return true
}

func (s *sharedHandle[P]) leave() {
	s.mu.Lock()
	s.users--
	last := s.retired && s.users == 0
	s.mu.Unlock()
	if last {
		s.free(s.ptr)
	}
}

// retire refuses later uses. It must be called inside use, whose end then frees the handle.
func (s *sharedHandle[P]) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
}

// ownedHandle is a C handle that one call consumes.
type ownedHandle[P comparable] struct {
	mu  sync.Mutex
	ptr P
}

// newOwnedHandle wraps ptr, and frees it when owner is garbage-collected, unless it has been taken by then.
func newOwnedHandle[O any, P comparable](owner *O, ptr P, free func(P)) *ownedHandle[P] {
	s := &ownedHandle[P]{ptr: ptr}
	// Freeing runs the host's hooks, which must not hold up the program's other cleanups.
	runtime.AddCleanup(owner, func(s *ownedHandle[P]) {
		if ptr, ok := s.take(); ok {
			go free(ptr)
		}
	}, s)
	return s
}

func (s *ownedHandle[P]) take() (ptr P, ok bool) {
	if s == nil {
		return ptr, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var none P
	ptr, s.ptr = s.ptr, none
	return ptr, ptr != none
}

func (s *ownedHandle[P]) putBack(ptr P) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ptr = ptr
}

// with runs f and returns true, unless the handle has been taken. f holds the lock, so it may not call the
// host.
func (s *ownedHandle[P]) with(f func(P)) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var none P
	if s.ptr != none {
		f(s.ptr)
	}
	return s.ptr != none
}
