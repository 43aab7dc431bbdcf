package signin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/ohfw/ohfw/internal/oauth"
)

// redirect is where a browser is sent once the user has answered.
type redirect struct {
	address  string
	listener net.Listener // nil if the address is not on this machine, and so must be pasted
}

func listen(s oauth.Settings) (*redirect, error) {
	address := s.RedirectURI
	if address == "" && s.CallbackPort != 0 {
		address = fmt.Sprintf("http://localhost:%d/callback", s.CallbackPort)
	}
	u, err := url.Parse(cmp.Or(address, "http://127.0.0.1/callback"))
	if err != nil {
		return nil, fmt.Errorf("its redirect_uri is not an address: %w", err)
	}
	if u.Scheme != "http" || !oauth.Loopback(u) {
		return &redirect{address: address}, nil
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), strconv.Itoa(s.CallbackPort))))
	if err != nil {
		return nil, fmt.Errorf("the browser could not come back: %w; end the program that has that port, or change it in the server's oauth settings", err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return &redirect{address: u.String(), listener: listener}, nil
}

func (r *redirect) close() {
	if r.listener != nil {
		_ = r.listener.Close()
	}
}

// await sends the user to the page, and returns the first answer to it, whether brought or pasted.
func (r *redirect) await(ctx context.Context, page *url.URL, user User) (*auth.AuthorizationResult, error) {
	state := page.Query().Get("state")
	brought := make(chan url.Values, 1)
	if r.listener != nil {
		server := &http.Server{Handler: receiver(state, brought), ReadHeaderTimeout: 10 * time.Second}
		go func() { _ = server.Serve(r.listener) }()
		defer server.Close()
	}
	user.Visit(page.String())
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case query := <-brought:
			return resultOf(query)
		case line, open := <-user.Pasted:
			query := pastedQuery(line)
			switch {
			case !open:
				user.Pasted = nil
			case answers(query, state):
				return resultOf(query)
			case strings.TrimSpace(line) != "" && user.Tell != nil:
				user.Tell("That is not the answer to this sign-in. Paste the whole address at which the browser ended; it starts with " + r.address)
			}
		}
	}
}

// receiver passes on only an answer with the right state, so that no other page or program can end the wait.
func receiver(state string, brought chan<- url.Values) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		const text = "ohfw has the answer. Close this page, and go back to the terminal.\n"
		if !answers(r.URL.Query(), state) {
			http.Error(w, "This is not the answer to the sign-in that ohfw waits for.", http.StatusBadRequest)
			return
		}
		// The page is complete before the server can be closed.
		w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
		select {
		case brought <- r.URL.Query():
		default:
		}
	}
}

// pastedQuery reads the query of an address as people paste it: in quotes, or without its scheme.
func pastedQuery(line string) url.Values {
	line = strings.Trim(line, " \t\r\n\"'<>")
	line, _, _ = strings.Cut(line, "#")
	if _, after, found := strings.Cut(line, "?"); found {
		line = after
	}
	query, _ := url.ParseQuery(line)
	return query
}

func answers(query url.Values, state string) bool {
	return query.Get("state") == state && (query.Has("code") || query.Has("error"))
}

func resultOf(query url.Values) (*auth.AuthorizationResult, error) {
	if query.Has("error") {
		why := strings.TrimSuffix(query.Get("error")+": "+query.Get("error_description"), ": ")
		return nil, fmt.Errorf("the sign-in was refused: %.300q", why)
	}
	return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
}
