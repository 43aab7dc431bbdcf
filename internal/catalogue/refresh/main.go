// Command refresh writes models.jsonl, in the working directory, from LiteLLM's table
// of models. It downloads the table, unless its argument names a copy.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/ohfw/ohfw/internal/catalogue"
)

const (
	address = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"
	credit  = "LiteLLM's model_prices_and_context_window.json, © Berri AI, MIT licence"
)

func main() {
	if err := refresh(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func refresh(args []string) error {
	table, err := load(args)
	if err != nil {
		return err
	}
	today := time.Now().UTC().Format(time.DateOnly)
	models, err := convert(table, today)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	lines := json.NewEncoder(&out)
	if err := lines.Encode(catalogue.Header{Source: credit, Date: today}); err != nil {
		return err
	}
	for _, m := range models {
		if err := lines.Encode(m); err != nil {
			return err
		}
	}
	return os.WriteFile("models.jsonl", out.Bytes(), 0o644)
}

func load(args []string) ([]byte, error) {
	if len(args) > 0 {
		return os.ReadFile(args[0])
	}
	client := http.Client{Timeout: time.Minute}
	resp, err := client.Get(address)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", address, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
