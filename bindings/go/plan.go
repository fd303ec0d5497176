package sparkinfer

// #include <sparkinfer.h>
import "C"

// MemoryPlan says whether a model fits. If not, it describes the placement that came nearest to fitting.
type MemoryPlan struct {
	Fits                 bool
	Backend              Backend
	ContextLength        int
	FittingContextLength int // ContextLength if the model fits; otherwise the longest context that would, or 0
	CPUExpertLayers      int
	CPULayers            int
	DeviceBytes          uint64
	HostBytes            uint64
	// If the model does not fit, these are the bytes needed and available in the memory that is
	// too small, a device's or the host's. Otherwise both are 0.
	NeededBytes    uint64
	AvailableBytes uint64
}

// PlanMemory says what [Load] would do, from the files' headers alone.
func PlanMemory(path string, config *Config) (MemoryPlan, error) {
	path, err := localPath(path)
	if err != nil {
		return MemoryPlan{}, err
	}
	plan := C.sparkinfer_memory_plan{size: C.sizeof_sparkinfer_memory_plan}
	err = config.with(func(config *C.sparkinfer_config, _ *logSink) error {
		name, length := cText(path)
		return check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_plan_memory(name, length, config, &plan, stored)
		})
	})
	return MemoryPlan{
		Fits:                 plan.fits != 0,
		Backend:              Backend(plan.backend),
		ContextLength:        int(plan.context_length),
		FittingContextLength: int(plan.fitting_context_length),
		CPUExpertLayers:      int(plan.cpu_expert_layers),
		CPULayers:            int(plan.cpu_layers),
		DeviceBytes:          uint64(plan.device_bytes),
		HostBytes:            uint64(plan.host_bytes),
		NeededBytes:          uint64(plan.needed_bytes),
		AvailableBytes:       uint64(plan.available_bytes),
	}, err
}
