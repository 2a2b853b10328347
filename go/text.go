package millpond

// #include "bridge.h"
import "C"

import (
	"strings"
	"unsafe"
)

// cString copies text for one C call, and adds a NUL. The text must have passed noNUL.
func cString(s string) *C.char {
	return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0]))
}

// cChars points to text that is passed with its length. The library needs an address even for empty text.
func cChars(s string) *C.char {
	if s == "" {
		s = "\x00"
	}
	return (*C.char)(unsafe.Pointer(unsafe.StringData(s)))
}

func cBytes(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

func borrowBytes(s C.millpond_slice) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(s.data)), s.length)
}

// noNUL refuses text that C would cut short.
func noNUL(status Status, texts ...string) error {
	for _, text := range texts {
		if at := strings.IndexByte(text, 0); at >= 0 {
			return newError(status, "there is a NUL after %q", text[max(0, at-40):at])
		}
	}
	return nil
}
