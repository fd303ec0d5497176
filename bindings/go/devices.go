package sparkinfer

// #include <sparkinfer.h>
import "C"

import "unsafe"

// Device is a device, or a backend that has none.
type Device struct {
	Backend    Backend
	Index      int
	Name       string
	Available  bool
	Reason     string // why it is not available
	TotalBytes uint64
	FreeBytes  uint64
}

func readDevice(device *C.sparkinfer_device_info) Device {
	return Device{
		Backend:    Backend(device.backend),
		Index:      int(device.index),
		Name:       goText(device.name, device.name_length),
		Available:  device.available != 0,
		Reason:     goText(device.reason, device.reason_length),
		TotalBytes: uint64(device.total_bytes),
		FreeBytes:  uint64(device.free_bytes),
	}
}

// ListDevices gives each device, and each backend that has none.
func ListDevices(config *Config) (devices []Device, err error) {
	err = config.with(func(config *C.sparkinfer_config, _ *logSink) (err error) {
		devices, err = collect(readDevice, func(user unsafe.Pointer, stored failure) C.sparkinfer_status {
			return C.sparkinfer_list_devices(config, deviceCallback, user, stored)
		})
		return err
	})
	return devices, err
}

// Check is one case of [Selftest].
type Check struct {
	Name   string
	Passed bool
	Detail string
}

func readCheck(check *C.sparkinfer_check) Check {
	return Check{
		Name:   goText(check.name, check.name_length),
		Passed: check.passed != 0,
		Detail: goText(check.detail, check.detail_length),
	}
}

// Selftest runs every op on the configured device against the scalar reference. If any check
// fails, it gives them all together with ErrNumeric.
func Selftest(config *Config) (checks []Check, err error) {
	return SelftestOnly(config, "")
}

// SelftestOnly is [Selftest] for the checks whose names contain a match of a Perl-compatible
// regular expression. A pattern that matches no name is ErrInvalidArgument.
func SelftestOnly(config *Config, pattern string) (checks []Check, err error) {
	text, length := cText(pattern)
	err = config.with(func(config *C.sparkinfer_config, _ *logSink) (err error) {
		checks, err = collect(readCheck, func(user unsafe.Pointer, stored failure) C.sparkinfer_status {
			return C.sparkinfer_selftest_only(config, text, length, checkCallback, user, stored)
		})
		return err
	})
	return checks, err
}
