package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var grpcHandshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "BENCH_GRPC_PLUGIN", MagicCookieValue: "echo"}

// The peer's plugin is this program, started again.
func init() {
	if os.Getenv(grpcHandshake.MagicCookieKey) == grpcHandshake.MagicCookieValue {
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: grpcHandshake, Plugins: plugin.PluginSet{"echo": grpcEcho{}}, GRPCServer: plugin.DefaultGRPCServer,
		})
		os.Exit(0)
	}
}

// grpcEcho is what protoc would generate for one unary method.
type grpcEcho struct{ plugin.NetRPCUnsupportedPlugin }

func (grpcEcho) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	echo := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var request wrapperspb.BytesValue
		if err := decode(&request); err != nil {
			return nil, err
		}
		var args struct {
			Text string `json:"text"`
		}
		err := json.Unmarshal(request.Value, &args)
		return wrapperspb.String(args.Text), err
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "bench.Echo", Methods: []grpc.MethodDesc{{MethodName: "Echo", Handler: echo}}}, nil)
	return nil
}

func (grpcEcho) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func processGRPC(ctx context.Context, _ string) (float64, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: grpcHandshake, Plugins: plugin.PluginSet{"echo": grpcEcho{}}, Cmd: exec.Command(self),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC}, Logger: hclog.NewNullLogger(),
	})
	defer client.Kill()
	protocol, err := client.Client()
	if err != nil {
		return 0, err
	}
	dispensed, err := protocol.Dispense("echo")
	if err != nil {
		return 0, err
	}
	conn := dispensed.(*grpc.ClientConn)
	// A deadline would cost gRPC a header and two timers on each call, which the plainest use does not pay.
	unbounded := context.WithoutCancel(ctx)
	return processWork.time(func(args string) (string, error) {
		var reply wrapperspb.StringValue
		err := conn.Invoke(unbounded, "/bench.Echo/Echo", wrapperspb.Bytes([]byte(args)), &reply)
		return reply.Value, err
	})
}
