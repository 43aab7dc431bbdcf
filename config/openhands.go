package config

import (
	"fmt"
	"slices"
	"strings"
)

// defaultAgent names the [agent.NAME] table that OpenHands applies to its usual agent.
const defaultAgent = "CodeActAgent"

// renamed returns our name for a key that OpenHands or another MCP host spells differently.
func renamed(section, name string) string {
	switch section + "." + name {
	case "core.trajectories_path":
		return "save_trajectory_path"
	case "agent.codeact_enable_browsing", "agent.codeact_enable_jupyter":
		return strings.TrimPrefix(name, "codeact_")
	case "agent.use_microagents":
		return "enable_prompt_extensions"
	case "condenser.max_events":
		return "max_size"
	case mcpServers + ".transport":
		return "type"
	case mcpServers + ".serverurl", mcpServers + ".httpurl":
		return "url"
	}
	return name
}

// openHandsOnly reports whether OpenHands 0.20 to 0.62 has a key that means
// nothing here. The section of a top-level key is "".
func openHandsOnly(section, name string) bool {
	var keys string
	switch section {
	case "":
		keys = "cli extended kubernetes model_routing"
	case "core":
		keys = `cache_dir cli_multiline_input conversation_max_age_seconds daytona_api_key daytona_api_url
			daytona_target default_agent disable_color e2b_api_key enable_cli_session enable_default_condenser
			file_store_web_hook_batch file_store_web_hook_headers file_store_web_hook_url
			file_uploads_allowed_extensions file_uploads_max_file_size_mb file_uploads_restrict_file_types
			git_user_email git_user_name jwt_secret max_concurrent_conversations mcp_host modal_api_token_id
			modal_api_token_secret replay_trajectory_path run_as_openhands runloop_api_key runtime
			save_screenshots_in_trajectory search_api_key workspace_mount_path workspace_mount_path_in_sandbox
			workspace_mount_rewrite`
	case "llm":
		keys = `api_version aws_access_key_id aws_region_name aws_secret_access_key completion_kwargs correct_num
			custom_tokenizer disable_stop_word drop_params embedding_base_url embedding_deployment_name
			embedding_model for_routing log_completions log_completions_folder max_message_chars modify_params
			native_tool_calling ollama_base_url openrouter_app_name openrouter_site_url safety_settings`
	case "agent":
		keys = `classpath cli_mode codeact_enable_llm_editor condenser enable_llm_editor enable_som_visual_browsing
			extended memory_enabled memory_max_threads micro_agent_name model_routing runtime system_prompt_filename`
	case "sandbox":
		keys = `additional_networks api_key base_container_image browsergym_eval_env close_delay cuda_visible_devices
			docker_runtime_kwargs enable_auto_lint enable_gpu force_rebuild_runtime initialize_plugins
			keep_runtime_alive local_runtime_url pause_closed_runtimes platform remote_runtime_api_timeout
			remote_runtime_api_url remote_runtime_class remote_runtime_enable_retries remote_runtime_init_timeout
			remote_runtime_resource_factor rm_all_containers runtime_binding_address runtime_container_image
			runtime_extra_build_args runtime_extra_deps selected_repo trusted_dirs use_host_network user_id
			volumes vscode_port`
	case "security":
		keys = "enable_security_analyzer security_analyzer"
	case "condenser":
		keys = "attention_window condensers"
	}
	return slices.Contains(strings.Fields(keys), name)
}

// adaptCondenser replaces a condenser that only OpenHands has with the nearest of ours.
func (l *loader) adaptCondenser(c *Condenser) {
	theirs := c.Type
	switch theirs {
	case "amortized", "conversation_window", "llm_attention", "observation_masking", "browser_output_masking":
		c.Type = CondenserRecent
	case "structured", "pipeline":
		c.Type = CondenserLLM
	default:
		return
	}
	l.warn(func() string {
		return l.locate(key{"condenser", "type"}.fault("%q is OpenHands'; using the nearest, %q", theirs, c.Type)).Error()
	})
}

// unusedWarning is the one line about all the OpenHands keys that were passed over.
func (l *loader) unusedWarning() string {
	keys := slices.Compact(slices.Sorted(slices.Values(l.unused)))
	if more := len(keys) - 100; more > 0 {
		keys = append(keys[:100], fmt.Sprintf("and %d more", more))
	}
	return "these OpenHands settings have no effect in ohfw: " + strings.Join(keys, ", ")
}
