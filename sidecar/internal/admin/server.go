package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
)

// The timeouts leave room for a process that is held to a small CPU limit.
const (
	readTimeout  = 10 * time.Second
	writeTimeout = 30 * time.Second
	// idleTimeout outlasts the usual intervals of Prometheus and of the operator.
	idleTimeout    = 90 * time.Second
	maxHeaderBytes = 8 << 10
	// acceptPause is the wait after running out of descriptors.
	acceptPause = 100 * time.Millisecond
	// lingerTimeout is how long a refused client gets to read why, before a close resets it.
	lingerTimeout = 500 * time.Millisecond
)

// A server is a loop around net/http's own request parser and response writer.
// http.Server would link TLS and HTTP/2, a fifth of the idle sidecar's memory.
type server struct {
	handler http.Handler
	log     logr.Logger
	seats   seats
}

// Serve answers on l until ctx ends, and then closes l and returns nil.
func Serve(ctx context.Context, l net.Listener, src Source, log logr.Logger) error {
	s := &server{handler: bodiless(routes(src)), log: log}
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			s.seats.track(conn, http.StateNew)
			go s.serve(ctx, conn)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("admin endpoint: %w", err)
		default:
			log.Error(err, "cannot accept; will retry")
			time.Sleep(acceptPause)
		}
	}
}

func (s *server) serve(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer s.seats.track(conn, http.StateClosed)

	header := &io.LimitedReader{R: conn}
	in := bufio.NewReaderSize(header, 1<<10)
	for wait := readTimeout; ; wait = idleTimeout {
		header.N = maxHeaderBytes
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		if _, err := in.Peek(1); err != nil {
			return
		}
		s.seats.track(conn, http.StateActive)
		_ = conn.SetReadDeadline(time.Now().Add(readTimeout))
		request, err := http.ReadRequest(in)
		handler := s.handler
		if err != nil {
			request, handler = &http.Request{Close: true}, unreadable(header.N == 0)
		}
		request.RemoteAddr = conn.RemoteAddr().String()
		if s.answer(conn, handler, request.WithContext(ctx)) != nil {
			return
		}
		if err != nil || request.ContentLength != 0 {
			linger(conn)
			return
		}
		if closes(request) {
			return
		}
		s.seats.track(conn, http.StateIdle)
	}
}

func closes(r *http.Request) bool { return r.Close || r.ContentLength != 0 || !r.ProtoAtLeast(1, 1) }

func unreadable(tooLong bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if tooLong {
			http.Error(w, "the request's header is over 8 KiB", http.StatusRequestHeaderFieldsTooLarge)
		} else {
			http.Error(w, "this is not an HTTP/1 request", http.StatusBadRequest)
		}
	}
}

func linger(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok && tcp.CloseWrite() == nil {
		time.Sleep(lingerTimeout)
	}
}

// answer streams the handler's output, so that a slow client holds no long answer in memory.
func (s *server) answer(conn net.Conn, handler http.Handler, request *http.Request) error {
	body, pipe := io.Pipe()
	defer func() { _ = body.Close() }()
	w := &responseWriter{header: http.Header{}, status: make(chan int, 1), body: bufio.NewWriter(pipe)}
	go func() {
		defer func() {
			w.WriteHeader(http.StatusOK)
			if value := recover(); value != nil {
				// The client sees the answer cut short, and cannot take a part for the whole.
				err := fmt.Errorf("panic: %v", value)
				if value != http.ErrAbortHandler { //nolint:errorlint // a sentinel for panic, not a chain
					s.log.Error(err, "cannot answer")
				}
				pipe.CloseWithError(err)
				return
			}
			pipe.CloseWithError(w.body.Flush())
		}()
		handler.ServeHTTP(w, request)
	}()

	response := http.Response{StatusCode: <-w.status, ProtoMajor: 1, Request: request, Body: body, ContentLength: -1, Close: closes(request)}
	if response.Header = w.sent; request.ProtoAtLeast(1, 1) {
		response.ProtoMinor, response.TransferEncoding = 1, []string{"chunked"}
	}
	out := bufio.NewWriter(patient{conn})
	if err := response.Write(out); err != nil {
		return err
	}
	return out.Flush()
}

// patient times each write, and not the whole answer, which for a profile is long in coming.
type patient struct{ conn net.Conn }

func (p patient) Write(data []byte) (int, error) {
	_ = p.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	return p.conn.Write(data)
}

type responseWriter struct {
	header, sent http.Header
	status       chan int
	body         *bufio.Writer
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if w.sent == nil {
		w.sent = w.header.Clone()
		w.status <- status
	}
}

func (w *responseWriter) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(data)
}
