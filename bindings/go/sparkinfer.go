// Package sparkinfer runs language models inside an application, through libsparkinfer.
//
// [Load] gives a [Model]. Its [Chat] takes messages and gives events, and its [Context] takes
// tokens and gives logits. All three may be used and closed from any goroutine, in any order.
package sparkinfer

// #cgo pkg-config: sparkinfer
// #include <sparkinfer.h>
import "C"

// Version gives the loaded library's version.
func Version() (major, minor, patch int) {
	number := int(C.sparkinfer_version())
	return number / 10000, number / 100 % 100, number % 100
}
