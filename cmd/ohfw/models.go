package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/internal/catalogue"
)

func (a *app) modelsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "models [TEXT]",
		Short: "List the known models, with their limits and prices",
		Long: `List the models in the catalogue whose names hold every word of TEXT. Retired ones come last.
Prices are in US dollars for a million tokens, at the provider's own address and for a short prompt.
A model that is not listed works too, if its server can call tools.`,
		Example: "  ohfw models sonnet\n  ohfw models openai gpt-6 --json",
		RunE: func(_ *cobra.Command, args []string) error {
			now := time.Now()
			models := findModels(strings.Fields(strings.ToLower(strings.Join(args, " "))), now)
			if len(models) == 0 {
				return fmt.Errorf("the catalogue has no model like %q; 'ohfw models' lists them all, and one that it lacks can still be used", strings.Join(args, " "))
			}
			if a.json {
				return printJSON(models...)
			}
			rows := [][]string{{"MODEL", "PROTOCOL", "WINDOW", "OUTPUT", "$ IN", "$ CACHED", "$ OUT", "RETIREMENT"}}
			for _, m := range models {
				rows = append(rows, modelRow(m, now))
			}
			if err := printTable(rows); err != nil {
				return err
			}
			about := catalogue.About()
			fmt.Fprintf(os.Stderr, "\nAs of %s, from %s.\n", about.Date, about.Source)
			return nil
		},
	}
}

// findModels returns the models whose names hold all the words, the retired ones last.
func findModels(words []string, now time.Time) []catalogue.Model {
	var current, retired []catalogue.Model
	for m := range catalogue.All() {
		switch {
		case slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(m.Name, word) }):
		case m.RetiredBy(now):
			retired = append(retired, m)
		default:
			current = append(current, m)
		}
	}
	return append(current, retired...)
}

func modelRow(m catalogue.Model, now time.Time) []string {
	figure := func(value float64) string {
		if value == 0 {
			return "?"
		}
		return strconv.FormatFloat(value, 'f', -1, 64)
	}
	retirement := m.Retires
	if m.RetiredBy(now) {
		retirement = "retired " + retirement
	}
	if m.Retires != "" && m.Successor != "" {
		retirement += ", use " + m.Successor
	}
	price, _ := m.PriceAt(now, 0)
	return []string{
		m.Name, m.Protocol, figure(float64(m.MaxInput)), figure(float64(m.MaxOutput)),
		figure(price.Input), figure(price.CacheRead), figure(price.Output), retirement,
	}
}
