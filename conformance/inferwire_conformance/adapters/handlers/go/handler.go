// The Go SDK's handler under `conform`: default forwarding, plus the optional features.
package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	_ "unsafe" // For go:linkname.

	copilot "github.com/github/copilot-sdk/go"
)

const raiseMessage = "the request has the header x-inferwire-raise"

// A custom Transport replaces the SDK's default one, which is under test but is not exported.
//
//go:linkname defaultTransport github.com/github/copilot-sdk/go.sharedHTTPTransport
var defaultTransport http.RoundTripper

func init() {
	if os.Getenv("INFERWIRE_TEST_HANDLER") == "" {
		return
	}
	if defaultTransport == nil { // This version of the SDK has no such variable.
		defaultTransport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true}
	}
	handler = &copilot.CopilotRequestHandler{Transport: testTransport{}, OpenWebSocket: openWebSocket}
}

// The SDK keeps the runtime's lower-case names, which Header.Get does not find.
func getHeader(context *copilot.CopilotRequestContext, name string) []string {
	return append(context.Headers.Values(name), context.Headers[name]...)
}

func encodeValue(value *string) string {
	if value == nil {
		return ""
	}
	return strings.ReplaceAll(url.QueryEscape(*value), "+", "%20")
}

func addIdentityHeaders(context *copilot.CopilotRequestContext, headers http.Header) {
	for name, value := range map[string]*string{
		"session-id":          &context.SessionID,
		"agent-id":            &context.AgentID,
		"parent-agent-id":     &context.ParentAgentID,
		"agent-invocation-id": context.AgentInvocationID,
		"interaction-type":    &context.InteractionType,
	} {
		if encoded := encodeValue(value); encoded != "" {
			headers.Set("x-inferwire-"+name, encoded)
		}
	}
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic(raiseMessage) }

type testTransport struct{}

func (testTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	context := copilot.RequestContextFrom(request)
	if raise := getHeader(context, "x-inferwire-raise"); raise != nil {
		if raise[0] != "after-data" {
			panic(raiseMessage)
		}
		body := io.MultiReader(strings.NewReader("partial"), panickingReader{})
		return &http.Response{StatusCode: 200, Body: io.NopCloser(body)}, nil
	}
	if getHeader(context, "x-inferwire-echo") != nil {
		addIdentityHeaders(context, request.Header)
	}
	return defaultTransport.RoundTrip(request)
}

func openWebSocket(context *copilot.CopilotRequestContext) (copilot.CopilotWebSocketHandler, error) {
	if getHeader(context, "x-inferwire-raise") != nil {
		panic(raiseMessage)
	}
	forwarder := copilot.NewCopilotWebSocketForwarder(context.URL, context.Headers)
	if getHeader(context, "x-inferwire-echo") != nil {
		addIdentityHeaders(context, forwarder.Headers)
		forwarder.OnSendRequestMessage = func(message copilot.CopilotWebSocketMessage) *copilot.CopilotWebSocketMessage {
			fmt.Fprintln(os.Stderr, "inferwire-message-invocation-id:", encodeValue(message.AgentInvocationID))
			return &message
		}
	}
	return forwarder, nil
}
