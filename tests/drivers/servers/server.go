// Prints its HTTP and HTTPS ports. server.mjs serves the same paths.
package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	return listener
}

func main() {
	release := make(chan bool)
	http.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("X-Hints") != "" {
			w.WriteHeader(http.StatusEarlyHints)
		}
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.Header().Set("Trailer", "X-Done")
		w.Write(body)
		w.Header().Set("X-Done", "yes")
	})
	http.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Content-Encoding", "gzip")
		compressor := gzip.NewWriter(w)
		io.WriteString(compressor, "data: é\n\n")
		compressor.Flush()
		w.(http.Flusher).Flush()
		<-release
		io.WriteString(compressor, "data: [DONE]\n\n")
		compressor.Close()
	})
	http.HandleFunc("/release", func(w http.ResponseWriter, r *http.Request) {
		release <- true
		w.WriteHeader(http.StatusNoContent)
	})
	http.Handle("/moved", http.RedirectHandler("/echo", http.StatusTemporaryRedirect))
	http.HandleFunc("/refuse", func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		io.WriteString(w, "too large")
	})
	http.HandleFunc("/abort", func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	http.HandleFunc("/client", func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, r.RemoteAddr)
	})
	go http.Serve(listen(), nil)
	log.Fatal(http.ServeTLS(listen(), nil, os.Args[1], os.Args[1]))
}
