package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
)

// Brokers call each other with JSON over HTTP on the peer network.

const maxRPCBytes = 128 << 20

// rpc names a call and ties its request to its response.
type rpc[Request, Response any] string

// The calls to the active controller, then those to any broker.
const (
	rpcHeartbeat rpc[heartbeat, heartbeatResponse] = "/v1/heartbeat"
	rpcProgress  rpc[progress, struct{}]           = "/v1/progress"
	rpcCommand   rpc[command, commandResponse]     = "/v1/command"
	rpcQuorum    rpc[struct{}, Quorum]             = "/v1/quorum"

	rpcStatus  rpc[struct{}, status]                = "/v1/status"
	rpcLogEnds rpc[logEndsRequest, logEndsResponse] = "/v1/log-ends"
)

// notController is the refusal of a broker that is not the active controller. It points to the one
// that may.
type notController struct {
	Leader int32  `json:"leader"`
	Addr   string `json:"addr,omitempty"`
}

func (e *notController) Error() string { return "no controller has been elected" }

func (n *Node) notController() error {
	leader := n.consensus.leader()
	if leader == meta.NoBroker && n.Controller() != n.options.ID {
		leader = n.Controller()
	}
	addr, _ := n.folder.Lookup(leader)
	return &notController{leader, addr}
}

type handlerFunc[Request, Response any] func(context.Context, Request) (Response, error)

func (n *Node) serveRPC() {
	n.handlers = map[string]http.Handler{}
	rpcHeartbeat.serve(n, onActive(n, (*activeController).heartbeat))
	rpcProgress.serve(n, onActive(n, (*activeController).progress))
	rpcCommand.serve(n, onActive(n, (*activeController).command))
	rpcQuorum.serve(n, onActive(n, (*activeController).quorum))
	rpcStatus.serve(n, n.status)
	rpcLogEnds.serve(n, n.logEnds)

	mux := http.NewServeMux()
	for path, handler := range n.handlers {
		mux.Handle("POST "+path, handler)
	}
	n.server = &http.Server{Handler: mux, IdleTimeout: 2 * time.Minute, ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelError)}
	n.client = &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: 4, IdleConnTimeout: time.Minute, DisableCompression: true,
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(addr)
			return n.network.Dial(ctx, brokerID(host), peer.Control)
		},
	}}
	n.tasks.Go(func() { _ = n.server.Serve(n.network.Listen(peer.Control)) })
}

// onActive serves a call while this broker is the active controller.
func onActive[Request, Response any](n *Node, serve func(*activeController, context.Context, Request) (Response, error)) handlerFunc[Request, Response] {
	return func(ctx context.Context, request Request) (response Response, err error) {
		a := n.active.Load()
		if a == nil {
			return response, n.notController()
		}
		response, err = serve(a, ctx, request)
		if errors.Is(err, errStopped) {
			err = n.notController()
		}
		return response, err
	}
}

func (r rpc[Request, Response]) serve(n *Node, serve handlerFunc[Request, Response]) {
	n.handlers[string(r)] = serve
}

func (serve handlerFunc[Request, Response]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Only once the body is read to its end does the server notice a caller that hangs up.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRPCBytes))
	var request Request
	var response Response
	if err == nil {
		err = json.Unmarshal(body, &request)
	}
	if err == nil {
		response, err = serve(r.Context(), request)
	}
	if redirect, ok := errors.AsType[*notController](err); ok {
		w.WriteHeader(http.StatusMisdirectedRequest)
		_ = json.NewEncoder(w).Encode(redirect)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	} else {
		_ = json.NewEncoder(w).Encode(response)
	}
}

// call makes one attempt. A call to this broker itself takes no socket.
func (r rpc[Request, Response]) call(ctx context.Context, n *Node, broker int32, request Request) (response Response, err error) {
	if broker == n.options.ID {
		return n.handlers[string(r)].(handlerFunc[Request, Response])(ctx, request)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://%d%s", broker, r), bytes.NewReader(body))
	if err != nil {
		return response, err
	}
	// Every call may be repeated. Saying so gets it past a connection to an earlier run.
	post.Header["Idempotency-Key"] = nil
	posted, err := n.client.Do(post)
	if err != nil {
		return response, errors.Unwrap(err) // without the made-up URL
	}
	defer posted.Body.Close()
	body, err = io.ReadAll(io.LimitReader(posted.Body, maxRPCBytes))
	if err != nil {
		return response, err
	}
	switch posted.StatusCode {
	case http.StatusOK:
		err = json.Unmarshal(body, &response)
	case http.StatusMisdirectedRequest:
		redirect := new(notController)
		err = json.Unmarshal(body, redirect)
		if err == nil {
			err = redirect
		}
	default:
		err = fmt.Errorf("broker %d: %.200s", broker, bytes.TrimSpace(body))
	}
	return response, err
}
