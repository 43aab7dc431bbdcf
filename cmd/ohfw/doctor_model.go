package main

import (
	"context"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/provider"
)

// readProxies judges the proxy variables, without trying any, and masks their credentials.
func (d *doctor) readProxies() (found []diagnosis) {
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "ALL_PROXY"} {
		lower := strings.ToLower(name)
		value, other := os.Getenv(name), os.Getenv(lower)
		if value == "" {
			name, value = lower, other
		}
		if value == "" {
			continue
		}
		var one diagnosis
		switch lower {
		case "no_proxy":
			one = healthyf("%s not proxied, nor is loopback", count(len(strings.Split(value, ",")), "host pattern"))
		case "all_proxy":
			one = remark("ohfw does not read it", "to use that proxy, set HTTPS_PROXY and HTTP_PROXY")
		default:
			if one = d.readProxy(value); one.Status == healthy && other != "" && other != value {
				one = remark(one.Detail+", which wins over a different "+lower, "unset one of the two")
			}
		}
		one.Check = "proxy " + name
		found = append(found, one)
	}
	if len(found) == 0 {
		return []diagnosis{{Check: "proxy", Status: healthy, Detail: "none is set"}}
	}
	return found
}

// readProxy shows only a scheme and a host, and of a malformed value nothing,
// since any part of that could be a password.
func (d *doctor) readProxy(value string) diagnosis {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") ||
		!slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme) {
		return faultOf(errors.New("it is not the URL of an HTTP or SOCKS5 proxy"),
			"write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with the password percent-encoded, or unset it")
	}
	if u.User == nil {
		return healthyf("%s://%s", u.Scheme, u.Host)
	}
	password, _ := u.User.Password()
	d.secrets.Add(password, u.User.Username(), u.User.String())
	return healthyf("%s://%s with credentials", u.Scheme, u.Host)
}

func (d *doctor) checkModels(ctx context.Context, proxies []diagnosis) {
	if d.config.LLM.Model == "" {
		d.report("model", remark("none is set, so scripts run but tasks do not", `set [llm] model or LLM_MODEL, such as "anthropic/claude-sonnet-5-6"`))
		return
	}
	badProxy := slices.ContainsFunc(proxies, func(proxy diagnosis) bool { return proxy.Status == faulty })
	d.checkModel(ctx, "model", d.config.LLM, badProxy)
	if summariser := d.config.Condenser.LLM; summariser != nil {
		d.checkModel(ctx, "condenser model", *summariser, badProxy)
	}
}

// checkModel reports whether the model works, and then each warning about it.
func (d *doctor) checkModel(ctx context.Context, name string, cfg llm.Config, badProxy bool) {
	cfg.OnCredential = func(credential string) { d.secrets.Add(credential) }
	warnings := make(chan []string, 1) // The check may outlive its time.
	d.check(ctx, name, func(ctx context.Context) diagnosis {
		report, err := provider.Check(ctx, cfg)
		warnings <- report.Warnings
		switch {
		case err == nil && report.Unpriced && d.config.Core.MaxBudgetPerTask > 0:
			return faultOf(errors.New("its price is not known, so [core] max_budget_per_task cannot be kept"),
				"set [llm] input_cost_per_token and output_cost_per_token, or remove the limit")
		case err == nil && report.CalledTool:
			return healthyf("%s answers and calls tools (protocol: %s)", cfg.Model, report.Protocol)
		case err == nil:
			return healthyf("%s answers (protocol: %s)", cfg.Model, report.Protocol)
		case badProxy && errors.Is(err, llm.ErrProxy): // The error would quote part of the variable.
			return faultOf(errors.New("it cannot be reached through the proxy"), "correct the proxy variable")
		}
		return explained(err, "check model, base_url and api_key under [llm]; docs/models.md lists the failures")
	})
	select {
	case all := <-warnings:
		for _, warning := range all {
			found := explained(errors.New(warning), "")
			d.report(name, remark(found.Detail, found.Remedy))
		}
	default:
	}
}
