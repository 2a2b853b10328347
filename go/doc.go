// Package millpond gets a fast program's records out. It collects Go structs in columns, cuts them
// into batches, and delivers those to several sinks, with backpressure and a report at the end.
//
// [Open] starts a [Pipeline] from a [Config]. A [Publisher] takes one type of struct, and [Pipeline.Close]
// writes every accepted record, or reports which were not written. The package millpond/millarrow, which is a
// separate module, adds arrow-go's record batches.
//
// The package links libmillpond, which it finds by pkg-config. The build tag millpond_static links
// it statically.
//
// Unless its comment says otherwise, each type is safe to use from many goroutines. A panic in a
// function that the library calls becomes an error. Such a function must not call [runtime.Goexit].
package millpond

// #include "bridge.h"
import "C"

// Version is the release of the library that is loaded, as "major.minor.patch".
func Version() string { return C.GoString(C.millpond_version()) }
