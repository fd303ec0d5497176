package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"context"
	"errors"
	"os"
)

// Load opens a GGUF file (the first, if it is split), an HFQ file, a folder or an "ollama:" name.
func Load(ctx context.Context, path string, config *Config) (*Model, error) {
	if ctx.Err() != nil {
		return nil, cancelled(ctx)
	}
	loading, abandon := context.WithCancel(ctx)
	defer abandon()

	// Progress runs here, with no C frames below it, where it is free to panic.
	type step struct{ done, total uint64 }
	steps := make(chan step)
	var model *Model
	var err error
	go func() {
		defer close(steps)
		model, err = load(path, config, func(done, total uint64) bool {
			steps <- step{done, total}
			return loading.Err() == nil
		})
	}()
	delivered := false
	defer func() {
		abandon()
		for range steps {
		}
		if model != nil && !delivered {
			model.Close()
		}
	}()
	for step := range steps {
		if config != nil && config.Progress != nil && ctx.Err() == nil {
			config.Progress(step.done, step.total)
		}
	}
	if ctx.Err() != nil && (err == nil || errors.Is(err, ErrCancelled)) {
		return nil, cancelled(ctx)
	}
	delivered = true
	return model, err
}

// localPath gives the path for an "ollama:" name, and any other name as it is.
func localPath(name string) (string, error) {
	model, modelLength := cText(name)
	store, storeLength := cText(os.Getenv("OLLAMA_MODELS"))
	home, homeLength := cText(os.Getenv("HOME"))
	path, err := fetchText(func(buffer *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
		return C.sparkinfer_resolve_ollama_name(model, modelLength, store, storeLength, home, homeLength, buffer, capacity, length, stored)
	})
	return string(path), err
}

func load(path string, config *Config, progress progressFunc) (model *Model, err error) {
	if path, err = localPath(path); err != nil {
		return nil, err
	}
	err = config.with(func(config *C.sparkinfer_config, logs *logSink) error {
		config.progress, config.progress_user = progressCallback, newUser(progress)
		defer freeUser(config.progress_user)
		name, length := cText(path)
		var pointer modelPointer
		err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_model_load(name, length, config, &pointer, stored)
		})
		if err == nil {
			free := func(model modelPointer) { C.sparkinfer_model_free(model) }
			model = &Model{newHandle(pointer, logs, free, func(modelPointer) {})}
		}
		return err
	})
	return model, err
}
