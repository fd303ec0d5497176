package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"context"
	"iter"
	"sync"
)

// Send gives a reply's events as the model makes them. Each range over the result sends the
// request. The loop last yields an [End], or an error with a nil event.
//
// Leaving the loop early cancels the reply. So does cancelling ctx, and the loop then yields its error.
func (c *Chat) Send(ctx context.Context, request Request) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		// The chat is idle before the last pair, so the loop's body can use it.
		if last, err := c.stream(ctx, &request, yield); last != nil || err != nil {
			yield(last, err)
		}
	}
}

// stream yields all but the last pair, which it returns unless the loop was left.
func (c *Chat) stream(ctx context.Context, request *Request, yield func(Event, error) bool) (Event, error) {
	if ctx.Err() != nil {
		return nil, cancelled(ctx)
	}
	r := &reply{handle: c.handle, event: &C.sparkinfer_event{size: C.sizeof_sparkinfer_event}}
	if !c.reply.CompareAndSwap(nil, r) {
		return nil, c.busy()
	}
	defer c.reply.Store(nil)
	if err := r.start(request); err != nil {
		return nil, err
	}
	leave := cancelChat
	if request.KeepPartial {
		leave = stopChat
	}
	defer r.finish(leave)
	defer context.AfterFunc(ctx, func() { r.halt(leave) })()
	for {
		if ctx.Err() != nil {
			return nil, cancelled(ctx)
		}
		event, err := r.next()
		end, ended := event.(End)
		switch {
		case ended && end.Reason == EndCancelled && ctx.Err() != nil:
			return nil, cancelled(ctx)
		case ended || err != nil:
			return event, err
		case event != nil && !yield(event, nil):
			return nil, nil
		}
	}
}

// reply is read by one goroutine, and halted by any.
type reply struct {
	handle *handle[chatPointer]
	event  *C.sparkinfer_event
	ended  bool

	mutex   sync.Mutex
	active  bool // before and after, a halt must not reach the library
	halting func(chatPointer)
}

func (r *reply) start(request *Request) error {
	var a arguments
	defer a.Unpin()
	given := request.toC(&a)
	if a.err != nil {
		return a.err
	}
	err := r.handle.useAlone(func(chat chatPointer) error {
		return check(func(stored failure) C.sparkinfer_status { return C.sparkinfer_chat_send(chat, given, stored) })
	})
	r.setActive(err == nil)
	return err
}

func (r *reply) setActive(active bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.active = active
	if active && r.halting != nil {
		r.handle.signal(r.halting)
	}
}

// halt keeps the first choice between cancelling and stopping.
func (r *reply) halt(how func(chatPointer)) {
	if r == nil {
		return
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.halting == nil {
		r.halting = how
		if r.active {
			r.handle.signal(how)
		}
	}
}

func (r *reply) next() (Event, error) {
	event, err := get(r.handle.useAlone, func(chat chatPointer) (Event, error) {
		if err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_chat_next(chat, C.SPARKINFER_WAIT_FOREVER, r.event, stored)
		}); err != nil {
			return nil, err
		}
		if r.handle.isClosed() { // closing cancels, which the reader must not take for the end
			return nil, ErrClosed
		}
		return readEvent(r.event), nil
	})
	r.ended = err != nil || r.event.kind == C.SPARKINFER_EVENT_END
	return event, err
}

// finish reads what is left of the reply, so that the chat takes another request.
func (r *reply) finish(leave func(chatPointer)) {
	for !r.ended {
		r.halt(leave)
		_, _ = r.next()
	}
	r.setActive(false)
}
