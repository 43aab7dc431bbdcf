// This guest does, well or badly, whatever its argument "do" names.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ohfw/ohfw/plugins/sdk"
)

type args struct {
	Do   string `json:"do"`
	Text string `json:"text,omitempty"`
}

var (
	calls int
	hoard [][]byte
	kept  sdk.Host
)

func recurse(n int) int { return recurse(n+1) + 1 }

func descend(n int) int {
	if n == 0 {
		panic("lost in the deep")
	}
	return descend(n-1) + 1
}

func do(_ context.Context, call *sdk.Call, a args) (sdk.Result, error) {
	calls++
	switch a.Do {
	case "count":
		return sdk.Text(strconv.Itoa(calls)), nil
	case "progress":
		call.Progress(a.Text)
	case "read":
		data, err := call.ReadFile(a.Text)
		return sdk.Text(string(data)), err
	case "keep the host":
		kept = call.Host
	case "use the kept host":
		_, err := kept.Secret("key")
		return sdk.Text(""), err
	case "now":
		return sdk.Text(fmt.Sprint(time.Now().UnixMilli(), " ", rand.Text())), nil
	case "print":
		fmt.Println("out:", a.Text)
		fmt.Fprintln(os.Stderr, "err:", a.Text)
	case "world":
		_, readErr := os.ReadFile(a.Text)
		_, listErr := os.ReadDir("/")
		_, _, acceptErr := syscall.Accept(3)
		input, _ := os.Stdin.Read(make([]byte, 1))
		return sdk.Text(fmt.Sprint(os.Environ(), readErr != nil, os.WriteFile(a.Text, nil, 0o600) != nil, listErr != nil, acceptErr != nil, input)), nil
	case "heap":
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return sdk.Text(strconv.FormatUint(stats.Sys, 10)), nil
	case "sleep":
		d, _ := time.ParseDuration(a.Text)
		time.Sleep(d)
	case "spin":
		call.Progress("spinning")
		for {
		}
	case "recurse":
		recurse(0)
	case "allocate":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "flood":
		for line := strings.Repeat("x", 1<<20); ; {
			fmt.Fprintln(os.Stderr, line)
		}
	case "panic":
		descend(1)
	case "panic elsewhere":
		fmt.Fprintln(os.Stderr, strings.Repeat("noise ", 100_000))
		go descend(1000)
		time.Sleep(time.Hour)
	case "exit":
		fmt.Fprintln(os.Stderr, a.Text, "giving up")
		os.Exit(0)
	case "fail":
		return sdk.Result{}, errors.New("out of luck")
	}
	return sdk.Text(a.Text), nil
}

func init() {
	sdk.Register(sdk.Plugin{
		Handlers: []sdk.Handler{sdk.Handle("do", "Does as it is told.", do)},
		Start: func(_ context.Context, host sdk.Host) error {
			if os.Getenv("TRACE") != "" {
				fmt.Println("start")
			}
			if os.Getenv("START") == "ask" {
				_, err := host.Secret("key")
				return err
			}
			return nil
		},
		Close: func(context.Context) error {
			if os.Getenv("TRACE") != "" {
				fmt.Println("close")
			}
			for os.Getenv("CLOSE") == "spin" {
			}
			return nil
		},
	})
}

func main() { sdk.Main() }
