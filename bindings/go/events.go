package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"encoding/json"
	"iter"
	"strings"
	"time"
	"unsafe"
)

// Event is a [PromptProgress], [Text], [Reasoning], [ToolCall], [Logprobs] or [End]. Later
// versions may add others: skip those that you do not know.
type Event interface{ isEvent() }

// Counts are those of the reply so far.
type Counts struct {
	PromptTokens    int
	ReusedTokens    int // prompt tokens whose state was already there
	ProcessedTokens int // prompt tokens done so far, reused ones included
	GeneratedTokens int
	DraftedTokens   int
	AcceptedTokens  int
	DroppedMessages int
	ReasoningTokens int // the generated tokens that are thinking
}

// PromptProgress says that more of the prompt has been read.
type PromptProgress struct{ Counts }

// Text is a piece of the answer, in whole UTF-8.
type Text struct {
	Text string
	Counts
}

// Reasoning is a piece of the model's thinking.
type Reasoning struct {
	Text string
	Counts
}

// Logprob is the natural logarithm of the model's own probability for a token.
type Logprob struct {
	Token   int32
	Logprob float32
}

// Logprobs gives one token's log-probability, and comes before that token's text.
type Logprobs struct {
	Token   int32
	Text    string
	Logprob float32
	Top     []Logprob // likeliest first
	Counts
}

// End is the last event of a reply.
type End struct {
	Reason   EndReason
	CutShort bool // the reply stops inside a tool call, or before it has met its constraint
	Counts
	PromptTime     time.Duration // from the request to the first token
	GenerationTime time.Duration // from the first token to the last
}

func (PromptProgress) isEvent() {}
func (Text) isEvent()           {}
func (Reasoning) isEvent()      {}
func (ToolCall) isEvent()       {}
func (Logprobs) isEvent()       {}
func (End) isEvent()            {}

func duration(seconds C.double) time.Duration {
	return time.Duration(float64(seconds) * float64(time.Second))
}

// readEvent copies an event out of the library's memory. It gives nil for an unknown kind.
func readEvent(event *C.sparkinfer_event) Event {
	text := goText(event.text, event.text_length)
	counts := Counts{
		PromptTokens:    int(event.prompt_tokens),
		ReusedTokens:    int(event.reused_tokens),
		ProcessedTokens: int(event.processed_tokens),
		GeneratedTokens: int(event.generated_tokens),
		DraftedTokens:   int(event.drafted_tokens),
		AcceptedTokens:  int(event.accepted_tokens),
		DroppedMessages: int(event.dropped_messages),
		ReasoningTokens: int(event.reasoning_tokens),
	}
	switch event.kind {
	case C.SPARKINFER_EVENT_PROMPT_PROGRESS:
		return PromptProgress{counts}
	case C.SPARKINFER_EVENT_TEXT:
		return Text{text, counts}
	case C.SPARKINFER_EVENT_REASONING:
		return Reasoning{text, counts}
	case C.SPARKINFER_EVENT_TOOL_CALL:
		id := goText(event.tool_call_id, event.tool_call_id_length)
		return ToolCall{id, goText(event.tool_name, event.tool_name_length), json.RawMessage(text)}
	case C.SPARKINFER_EVENT_LOGPROBS:
		top := make([]Logprob, event.top_count)
		values := unsafe.Slice(event.top_logprobs, len(top))
		for i, token := range unsafe.Slice(event.top_tokens, len(top)) {
			top[i] = Logprob{int32(token), float32(values[i])}
		}
		return Logprobs{int32(event.token), text, float32(event.logprob), top, counts}
	case C.SPARKINFER_EVENT_END:
		return End{EndReason(event.end_reason), event.cut_short != 0, counts,
			duration(event.prompt_seconds), duration(event.generation_seconds)}
	}
	return nil
}

// Result is a whole reply.
type Result struct {
	Text      string
	Reasoning string
	ToolCalls []ToolCall
	Logprobs  []Logprobs
	End       End
}

// Collect reads a reply to its end. With an error, it gives what came before that.
func Collect(reply iter.Seq2[Event, error]) (result Result, err error) {
	var text, reasoning strings.Builder
	for event, failed := range reply {
		err = failed
		switch event := event.(type) {
		case Text:
			text.WriteString(event.Text)
		case Reasoning:
			reasoning.WriteString(event.Text)
		case ToolCall:
			result.ToolCalls = append(result.ToolCalls, event)
		case Logprobs:
			result.Logprobs = append(result.Logprobs, event)
		case End:
			result.End = event
		}
	}
	result.Text, result.Reasoning = text.String(), reasoning.String()
	return result, err
}
