// The Go SDK as a provider, with its default forwarding. It connects to $INFERWIRE_RUNTIME or,
// if that is unset, spawns $COPILOT_CLI_PATH on stdio and runs the turns that bench/stdio.py sends.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"strings"
	"time"

	copilot "github.com/github/copilot-sdk/go"
)

// handler.go may replace it.
var handler = &copilot.CopilotRequestHandler{}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func runTurns(client *copilot.Client) {
	var session *copilot.Session
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "{") {
			event, err := session.SendAndWait(context.Background(), copilot.MessageOptions{Prompt: lines.Text()})
			exitOnError(err)
			fmt.Println(event.Data.(*copilot.AssistantMessageData).Content)
			continue
		}
		if session != nil {
			exitOnError(session.Disconnect())
		}
		config := copilot.SessionConfig{
			Model:               "bench",
			Streaming:           copilot.Bool(true),
			OnPermissionRequest: copilot.PermissionHandler.ApproveAll,
		}
		exitOnError(json.Unmarshal(lines.Bytes(), &config.Provider))
		var err error
		session, err = client.CreateSession(context.Background(), &config)
		exitOnError(err)
		fmt.Println("ready")
	}
}

func main() {
	options := copilot.ClientOptions{RequestHandler: handler}
	address := os.Getenv("INFERWIRE_RUNTIME")
	if address != "" {
		options.Connection = copilot.URIConnection{URL: address}
	} else {
		options.Connection = copilot.StdioConnection{Path: os.Getenv("COPILOT_CLI_PATH")}
		options.UseLoggedInUser = copilot.Bool(false)
	}
	client := copilot.NewClient(&options)
	exitOnError(client.Start(context.Background()))
	if address == "" {
		runTurns(client)
	}
	time.Sleep(math.MaxInt64)
}
