package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"encoding/json"
	"sync/atomic"
)

type chatPointer = *C.sparkinfer_chat

// Chat takes messages and gives events, one reply at a time. While a reply is in progress, its
// methods other than Cancel, Stop, SetBackground and Close give ErrBusy.
type Chat struct {
	handle *handle[chatPointer]
	reply  atomic.Pointer[reply]
}

func cancelChat(chat chatPointer) { C.sparkinfer_chat_cancel(chat) }
func stopChat(chat chatPointer)   { C.sparkinfer_chat_stop(chat) }

func newChat(logs *logSink, create func(*chatPointer, failure) C.sparkinfer_status) (*Chat, error) {
	var pointer chatPointer
	if err := check(func(stored failure) C.sparkinfer_status { return create(&pointer, stored) }); err != nil {
		return nil, err
	}
	free := func(chat chatPointer) { C.sparkinfer_chat_free(chat) }
	return &Chat{handle: newHandle(pointer, logs, free, cancelChat)}, nil
}

// NewChat gives an empty chat.
func (m *Model) NewChat() (*Chat, error) {
	return get(m.handle.use, func(model modelPointer) (*Chat, error) {
		return newChat(m.handle.logs, func(chat *chatPointer, stored failure) C.sparkinfer_status {
			return C.sparkinfer_chat_create(model, chat, stored)
		})
	})
}

// Close releases the chat. A reply in progress gives ErrClosed.
func (c *Chat) Close() error { return c.handle.close() }

// Cancel ends the reply in progress, if any, with EndCancelled, and leaves it out of the messages.
func (c *Chat) Cancel() { c.reply.Load().halt(cancelChat) }

// Stop ends the reply as Cancel does, but keeps what was read of it as the last message.
func (c *Chat) Stop() { c.reply.Load().halt(stopChat) }

// SetBackground says whether the chat runs only while no other chat or context of the model has
// work. It applies to a reply in progress too.
func (c *Chat) SetBackground(background bool) error {
	var flag C.uint32_t
	if background {
		flag = 1
	}
	return c.handle.use(func(chat chatPointer) error {
		return check(func(failure) C.sparkinfer_status { return C.sparkinfer_chat_set_background(chat, flag) })
	})
}

// Messages gives the last request's messages, and then its reply.
func (c *Chat) Messages() ([]Message, error) { return parseMessages(c.MessagesJSON()) }

// MessagesJSON gives the same in the OpenAI chat shape, with any keys that [Message] lacks.
func (c *Chat) MessagesJSON() (json.RawMessage, error) {
	return get(c.useIdle, func(chat chatPointer) ([]byte, error) {
		return fetchText(func(text *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_chat_messages(chat, text, capacity, length, stored)
		})
	})
}

// Fork gives a new chat with the same messages and warm state.
func (c *Chat) Fork() (*Chat, error) {
	return get(c.useIdle, func(chat chatPointer) (*Chat, error) {
		return newChat(c.handle.logs, func(fork *chatPointer, stored failure) C.sparkinfer_status {
			return C.sparkinfer_chat_fork(chat, fork, stored)
		})
	})
}

// Save writes the messages and the warm state. The file is replaced whole or not at all. A file
// that holds anything but a chat is kept, and the result is ErrBadChatFile.
func (c *Chat) Save(path string) error {
	name, length := cText(path)
	return c.useIdle(func(chat chatPointer) error {
		return check(func(stored failure) C.sparkinfer_status { return C.sparkinfer_chat_save(chat, name, length, stored) })
	})
}

// Load takes a saved chat's messages and state. A file that is refused changes nothing.
func (c *Chat) Load(path string) error {
	name, length := cText(path)
	return c.useIdle(func(chat chatPointer) error {
		return check(func(stored failure) C.sparkinfer_status { return C.sparkinfer_chat_load(chat, name, length, stored) })
	})
}

// ReadMessages gives a saved chat's messages. It needs no model.
func ReadMessages(path string) ([]Message, error) { return parseMessages(ReadMessagesJSON(path)) }

// ReadMessagesJSON gives the same as [Chat.MessagesJSON] did.
func ReadMessagesJSON(path string) (json.RawMessage, error) {
	name, nameLength := cText(path)
	return fetchText(func(text *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
		return C.sparkinfer_chat_file_messages(name, nameLength, text, capacity, length, stored)
	})
}

// useIdle does not wait behind a reader, which may be waiting for a long prompt.
func (c *Chat) useIdle(body func(chatPointer) error) error {
	if c.reply.Load() != nil {
		return c.busy()
	}
	return c.handle.useAlone(body)
}

func (c *Chat) busy() error {
	if c.handle == nil || c.handle.isClosed() {
		return ErrClosed
	}
	return fail(ErrBusy, "the chat has a reply in progress")
}
