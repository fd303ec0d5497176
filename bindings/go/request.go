package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"encoding/json"
	"unicode/utf8"
)

// Request asks for one reply. The prompt is the whole conversation, in exactly one of Messages,
// MessagesJSON, RawText and RawTokens.
type Request struct {
	Messages     []Message
	MessagesJSON json.RawMessage // an array in the OpenAI chat shape
	RawText      string          // no template; spellings of control tokens are parsed
	RawTokens    []int32

	Tools      []Tool
	ToolsJSON  json.RawMessage // in place of Tools
	ToolChoice ToolChoice
	ToolName   string          // the tool that ToolChoiceRequired asks for; empty for any
	Schema     json.RawMessage // a JSON Schema that the answer follows

	Sampling     *Sampling
	Stops        []string
	MaxTokens    int // 0: until the context is full
	Think        Think
	ThinkBudget  int    // tokens of reasoning, after which it is closed; 0: no limit
	Logprobs     bool   // give a Logprobs event for each token
	TopLogprobs  int    // alternatives in each; implies Logprobs
	ChatTemplate string // Jinja source, in place of the model's

	DropOldest  bool // leave out the oldest turns to make room for the reply
	IgnoreEnd   bool // go on past end tokens
	NoReuse     bool // process the whole prompt afresh
	WarmOnly    bool // only process the prompt, and end with EndWarmed
	KeepPartial bool // after a break or a cancelled context.Context, keep what was read of the reply
}

func (r *Request) flags() (flags C.uint32_t) {
	for flag, set := range map[C.uint32_t]bool{
		C.SPARKINFER_REQUEST_IGNORE_END:  r.IgnoreEnd,
		C.SPARKINFER_REQUEST_NO_REUSE:    r.NoReuse,
		C.SPARKINFER_REQUEST_LOGPROBS:    r.Logprobs || r.TopLogprobs > 0,
		C.SPARKINFER_REQUEST_DROP_OLDEST: r.DropOldest,
		C.SPARKINFER_REQUEST_WARM_ONLY:   r.WarmOnly,
	} {
		if set {
			flags |= flag
		}
	}
	return flags
}

// requireUTF8 refuses the bytes that encoding/json would silently replace.
func (r *Request) requireUTF8(a *arguments) {
	for i, message := range r.Messages {
		texts := []string{message.Role, message.Content, message.Reasoning, message.ToolCallID, message.Name}
		for _, call := range message.ToolCalls {
			texts = append(texts, call.ID, call.Name, string(call.Arguments))
		}
		for _, text := range texts {
			if !utf8.ValidString(text) {
				a.refuse("Messages[%d] is not UTF-8", i)
			}
		}
	}
	for i, tool := range r.Tools {
		if !utf8.ValidString(tool.Name) || !utf8.ValidString(tool.Description) {
			a.refuse("Tools[%d] is not UTF-8", i)
		}
	}
}

// listJSON gives a list that a request can hold either as values or as JSON.
func listJSON[T any](a *arguments, values []T, text json.RawMessage, name string) (*C.char, C.uint64_t) {
	if len(values) > 0 {
		if len(text) > 0 {
			a.refuse("the request has both %s and %[1]sJSON", name)
		}
		var err error
		if text, err = json.Marshal(values); err != nil {
			a.refuse("%s: %v", name, err)
		}
	}
	return a.optionalText(string(text))
}

func (r *Request) toC(a *arguments) *C.sparkinfer_request {
	request := new(C.sparkinfer_request)
	C.sparkinfer_request_init(request, C.sizeof_sparkinfer_request)
	r.requireUTF8(a)
	request.flags = r.flags()
	request.messages_json, request.messages_json_length = listJSON(a, r.Messages, r.MessagesJSON, "Messages")
	request.raw_text, request.raw_text_length = a.optionalText(r.RawText)
	request.raw_tokens = pinned[C.int32_t](a, r.RawTokens)
	request.raw_token_count = C.uint64_t(len(r.RawTokens))
	request.tools_json, request.tools_json_length = listJSON(a, r.Tools, r.ToolsJSON, "Tools")
	request.tool_choice = C.int32_t(r.ToolChoice)
	request.tool_name, request.tool_name_length = a.optionalText(r.ToolName)
	request.schema_json, request.schema_json_length = a.optionalText(string(r.Schema))
	request.chat_template, request.chat_template_length = a.optionalText(r.ChatTemplate)
	request.sampling = r.Sampling.toC(a)
	request.max_tokens = a.uint32(r.MaxTokens, "MaxTokens")
	request.think = C.int32_t(r.Think)
	request.think_budget = a.uint32(r.ThinkBudget, "ThinkBudget")
	request.top_logprobs = a.uint32(r.TopLogprobs, "TopLogprobs")

	stops, lengths := make([]*C.char, len(r.Stops)), make([]C.uint64_t, len(r.Stops))
	for i, stop := range r.Stops {
		stops[i], lengths[i] = a.text(stop)
	}
	request.stops = pinned[*C.char](a, stops)
	request.stop_lengths = pinned[C.uint64_t](a, lengths)
	request.stop_count = C.uint64_t(len(stops))
	return request
}
