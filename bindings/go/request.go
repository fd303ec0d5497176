package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"encoding/json"
	"unicode/utf8"
)

// Completion is a text for the model to go on with. Spellings of control tokens in it stay text.
type Completion struct {
	Prefix string
	Suffix *string // if not nil, the model writes what belongs between Prefix and this text
}

// Request asks for one reply. The prompt is exactly one of Messages and MessagesJSON, which hold
// the whole conversation, and Completion, RawText and RawTokens, which use no template.
type Request struct {
	Messages     []Message
	MessagesJSON json.RawMessage // an array in the OpenAI chat shape
	Completion   *Completion
	RawText      string // no template; spellings of control tokens are parsed
	RawTokens    []int32

	Tools      []Tool
	ToolsJSON  json.RawMessage // in place of Tools
	ToolChoice ToolChoice
	ToolName   string // the tool that ToolChoiceRequired asks for; empty for any
	OneCall    bool   // end the reply at its first tool call

	// At most one of these three constrains the answer.
	Schema  json.RawMessage // a JSON Schema
	Regex   string          // a regular expression, in ECMAScript's syntax, that the whole answer matches
	Choices []string

	Sampling     *Sampling
	Stops        []string
	MaxTokens    int // 0: until the context is full
	Think        Think
	ThinkBudget  int            // tokens of reasoning, after which it is closed; 0: no limit
	Logprobs     bool           // give a Logprobs event for each token
	TopLogprobs  int            // alternatives in each; implies Logprobs
	ChatTemplate string         // Jinja source, in place of the model's
	Variables    map[string]any // for the template, such as "reasoning_effort"

	ContinueLast bool // go on with the last message, which is the assistant's
	DropOldest   bool // leave out the oldest turns to make room for the reply
	IgnoreEnd    bool // go on past end tokens
	NoReuse      bool // process the whole prompt afresh
	WarmOnly     bool // only process the prompt, and end with EndWarmed
	KeepPartial  bool // after a break or a cancelled context.Context, keep what was read of the reply
}

func (r *Request) flags() (flags C.uint32_t) {
	for flag, set := range map[C.uint32_t]bool{
		C.SPARKINFER_REQUEST_IGNORE_END:  r.IgnoreEnd,
		C.SPARKINFER_REQUEST_NO_REUSE:    r.NoReuse,
		C.SPARKINFER_REQUEST_LOGPROBS:    r.Logprobs || r.TopLogprobs > 0,
		C.SPARKINFER_REQUEST_DROP_OLDEST: r.DropOldest,
		C.SPARKINFER_REQUEST_WARM_ONLY:   r.WarmOnly,
		C.SPARKINFER_REQUEST_CONTINUE:    r.ContinueLast,
		C.SPARKINFER_REQUEST_ONE_CALL:    r.OneCall,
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
	for name, value := range r.Variables {
		if text, _ := value.(string); !utf8.ValidString(text) {
			a.refuse("Variables[%q] is not UTF-8", name)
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
	request.stops, request.stop_lengths, request.stop_count = a.texts(r.Stops)
	request.regex, request.regex_length = a.optionalText(r.Regex)
	request.choices, request.choice_lengths, request.choice_count = a.texts(r.Choices)
	if r.Choices != nil && len(r.Choices) == 0 {
		a.refuse("the list of choices is empty")
	}
	if len(r.Variables) > 0 {
		text, err := json.Marshal(r.Variables)
		if err != nil {
			a.refuse("Variables: %v", err)
		}
		request.variables_json, request.variables_json_length = a.text(string(text))
	}
	if r.Completion != nil {
		request.prefix, request.prefix_length = a.text(r.Completion.Prefix)
		if r.Completion.Suffix != nil {
			request.suffix, request.suffix_length = a.text(*r.Completion.Suffix)
		}
	}
	return request
}
