package sparkinfer

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
)

// Message is one turn of a conversation. Its JSON is the OpenAI chat shape.
type Message struct {
	Role       string     `json:"role"` // "system", "user", "assistant" or "tool"
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"` // the call that a "tool" message answers
	Name       string     `json:"name,omitempty"`
}

// UnmarshalJSON also takes content as null, or as a list of text parts.
func (m *Message) UnmarshalJSON(data []byte) error {
	type plain Message
	given := struct {
		*plain
		Content content `json:"content"`
	}{plain: (*plain)(m)}
	err := json.Unmarshal(data, &given)
	m.Content = string(given.Content)
	return err
}

type content string

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var parts []struct{ Text *string }
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	var text strings.Builder
	for _, part := range parts {
		if part.Text == nil {
			return errors.New("sparkinfer: a part of a message's content is not text")
		}
		text.WriteString(*part.Text)
	}
	*c = content(text.String())
	return nil
}

// ToolCall is a whole call of a tool: an event of a reply, and part of the message that it makes.
type ToolCall struct {
	ID        string
	Name      string
	Arguments json.RawMessage // an object
}

// function is the wrapper that the OpenAI shapes put around a tool, and around a call of one.
type function[T any] struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function *T     `json:"function"`
}

// unwrap reads a function with or without its wrapper.
func unwrap[T any](data []byte, target *T) (id string, err error) {
	var wrapped function[json.RawMessage]
	if err := json.Unmarshal(data, &wrapped); err != nil {
		return "", err
	}
	if wrapped.Function != nil {
		data = *wrapped.Function
	}
	return wrapped.ID, json.Unmarshal(data, target)
}

type invocation[T any] struct {
	Name      string `json:"name"`
	Arguments T      `json:"arguments"`
}

// MarshalJSON writes the arguments as a string, as the OpenAI shape has them.
func (c ToolCall) MarshalJSON() ([]byte, error) {
	called := invocation[string]{c.Name, cmp.Or(string(c.Arguments), "{}")}
	return json.Marshal(function[invocation[string]]{c.ID, "function", &called})
}

// UnmarshalJSON takes the arguments as a string or as an object.
func (c *ToolCall) UnmarshalJSON(data []byte) error {
	var called invocation[json.RawMessage]
	id, err := unwrap(data, &called)
	*c = ToolCall{id, called.Name, called.Arguments}
	var text string
	if json.Unmarshal(called.Arguments, &text) == nil {
		c.Arguments = json.RawMessage(text)
	}
	return err
}

// Tool is a function that the model may call. Its JSON is the OpenAI chat shape.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"` // a JSON Schema
	Strict      bool            `json:"strict,omitempty"`     // calls follow their schemas even under ToolChoiceAuto
}

type plainTool Tool

// MarshalJSON adds the "function" wrapper.
func (t Tool) MarshalJSON() ([]byte, error) {
	return json.Marshal(function[plainTool]{Type: "function", Function: (*plainTool)(&t)})
}

// UnmarshalJSON takes a tool with or without that wrapper.
func (t *Tool) UnmarshalJSON(data []byte) error {
	_, err := unwrap(data, (*plainTool)(t))
	return err
}

func parseMessages(data json.RawMessage, err error) ([]Message, error) {
	var messages []Message
	if err == nil {
		err = json.Unmarshal(data, &messages)
	}
	return messages, err
}
