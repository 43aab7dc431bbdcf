package server_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/server"
)

func Example() {
	ctx := context.Background()
	host, err := ohfw.Open(ctx, ohfw.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close(ctx)

	api, err := server.New(host, server.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer api.Close(ctx)
	mux := http.NewServeMux()
	mux.Handle("/agents/", http.StripPrefix("/agents", api))

	request := httptest.NewRequest("POST", "http://localhost/agents/api/sessions", strings.NewReader(`{"id":"demo"}`))
	request.Header.Set("Authorization", "Bearer "+api.Token())
	response := httptest.NewRecorder()
	mux.ServeHTTP(response, request)
	fmt.Println(response.Code, host.Live("demo").ID())
	// Output: 201 demo
}
