package ohfw

import (
	"errors"
	"io"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/registry"
)

// configureAgent works out what all sessions' agents share.
func (h *Host) configureAgent() (err error) {
	s := &h.settings
	h.agent = agent.Config{
		Model: h.cfg.Model, Agent: h.cfg.Agent, Instructions: h.cfg.Instructions, Recall: true, Logger: h.cfg.Logger,
		MaxIterations: s.Core.MaxIterations, MaxTokens: s.Core.MaxTokensPerTask, MaxCost: s.Core.MaxBudgetPerTask,
		NoLoopDetection: !s.Agent.EnableStuckDetection,
		Condenser: agent.Condenser{
			NoSummary: s.Condenser.Type != config.CondenserLLM, MaxEvents: s.Condenser.MaxSize, MaxTokens: s.LLM.MaxInputTokens,
			KeepFirst: s.Condenser.KeepFirst, MaxEventLength: s.Condenser.MaxEventLength,
			StopOnOverflow: !s.Agent.EnableHistoryTruncation, OfferTool: s.Agent.EnableCondensationRequest,
		},
	}
	if s.Condenser.Type == config.CondenserNoop {
		h.agent.Condenser.MaxEvents = -1
	}
	if !s.Agent.EnableFinish {
		h.agent.Offer = func(tool registry.Tool) bool { return tool.Kind != core.KindFinish }
	}
	if h.cfg.Model != nil || s.LLM.Model == "" || !s.EventStream.Has(config.SubscriberAgent) {
		return nil
	}
	if h.agent.Model, err = h.openModel(s.LLM); err == nil && s.Condenser.LLM != nil {
		h.agent.Condenser.Model, err = h.openModel(*s.Condenser.LLM)
	}
	return err
}

func (h *Host) openModel(cfg llm.Config) (llm.Model, error) {
	if h.cfg.Provider == nil {
		return nil, errors.New("the settings name a model; set Config.Provider to Open from package llm/provider, or set Config.Model")
	}
	cfg.OnCredential = func(credential string) { h.secrets.Add(credential) }
	model, err := h.cfg.Provider(cfg)
	if closer, ok := model.(io.Closer); ok && err == nil {
		h.owned = append(h.owned, closer)
	}
	for _, warning := range llm.FactsOf(model).Warnings {
		h.cfg.Logger.Warn(warning)
	}
	return model, err
}
