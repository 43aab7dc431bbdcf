package sandbox

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// everyProcess gets these variables of the host, and those of pathVariables.
	everyProcess = strings.Fields(`PATH LANG LANGUAGE LC_* TZ USER LOGNAME PYENV_VERSION
		SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT USERPROFILE APPDATA LOCALAPPDATA`)
	proxyVariables = strings.Fields(`HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY`)
	// toolVariables steer compilers and package managers, and are for commands alone.
	toolVariables = strings.Fields(`CI CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS LD_LIBRARY_PATH PKG_CONFIG_PATH MAKEFLAGS CGO_*
		GOFLAGS GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOTOOLCHAIN GOEXPERIMENT RUSTUP_TOOLCHAIN RUSTFLAGS RUST_BACKTRACE
		PYTHONPATH PYTHONDONTWRITEBYTECODE CONDA_DEFAULT_ENV PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS UV_INDEX_URL UV_DEFAULT_INDEX
		NODE_ENV NODE_PATH NPM_CONFIG_REGISTRY GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL`)
	// cacheVariables point at the user's real caches, which only an unconfined process can write.
	cacheVariables = strings.Fields(`GOPATH GOCACHE GOMODCACHE CARGO_HOME XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME`)

	// toolSettings maps settings in files of the home folder, which may also hold
	// credentials and so stay unreadable, to the variables that stand in for them.
	toolSettings = []struct{ file, key, variable string }{
		{".npmrc", "registry", "NPM_CONFIG_REGISTRY"},
		{".config/pip/pip.conf", "index-url", "PIP_INDEX_URL"},
		{".pip/pip.conf", "index-url", "PIP_INDEX_URL"},
		{goSettings, "GOFLAGS", "GOFLAGS"},
		{goSettings, "GOPROXY", "GOPROXY"},
		{goSettings, "GOPRIVATE", "GOPRIVATE"},
		{goSettings, "GONOSUMDB", "GONOSUMDB"},
		{goSettings, "GOSUMDB", "GOSUMDB"},
		{goSettings, "GOTOOLCHAIN", "GOTOOLCHAIN"},
	}

	// login matches an address with a user name or password in it.
	login = regexp.MustCompile(`://[^/\s]*@|^[^/\s]*:[^/\s]*@`)
)

const goSettings = ".config/go/env"

// environment returns a process's variables. rules is nil if it is unconfined.
func (s *Sandbox) environment(o Options, home, temp string, rules *policy) []string {
	allowed := slices.Concat(everyProcess, pathVariables)
	if rules == nil || rules.network {
		allowed = append(allowed, proxyVariables...)
	}
	if !o.Bare {
		allowed = append(allowed, toolVariables...)
	}
	if rules == nil {
		allowed = append(allowed, cacheVariables...)
	}
	env := map[string]string{"HOME": home, "TMPDIR": temp, "TMP": temp, "TEMP": temp}
	for name, value := range hostVariables(allowed) {
		if !login.MatchString(value) && !s.config.Secrets.In(value) {
			env[name] = value
		}
	}
	if rules != nil {
		s.pointAtTools(env, o, rules.network)
	}
	if !o.Bare {
		maps.Copy(env, hostVariables(s.config.PassEnv))
		maps.Copy(env, s.config.Env)
	}
	if o.Secrets {
		maps.Copy(env, s.config.SecretEnv)
	}
	var all []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		all = append(all, name+"="+env[name])
	}
	return all
}

// hostVariables returns the host's variables whose names match, in any letter case.
func hostVariables(patterns []string) map[string]string {
	found := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		for _, pattern := range patterns {
			if ok, _ := path.Match(strings.ToUpper(pattern), strings.ToUpper(name)); ok {
				found[name] = value
			}
		}
	}
	return found
}

// pointAtTools lets tools find their installations and mirrors although HOME has moved.
func (s *Sandbox) pointAtTools(env map[string]string, o Options, network bool) {
	for name, dir := range map[string]string{"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "PYTHONUSERBASE": ".local"} {
		if dir = filepath.Join(s.home, dir); env[name] == "" && exists(dir) {
			env[name] = dir
		}
	}
	if o.Bare {
		return
	}
	for _, setting := range toolSettings {
		value := s.setting(setting.file, setting.key)
		if env[setting.variable] == "" && value != "" && !login.MatchString(value) {
			env[setting.variable] = value
		}
	}
	// Modules that the user has already downloaded serve as a last proxy.
	if downloads := s.goDownloads(); exists(downloads) {
		proxies, direct := strings.CutSuffix(cmp.Or(env["GOPROXY"], "https://proxy.golang.org,direct"), ",direct")
		env["GOPROXY"] = "file://" + downloads
		switch {
		case !network || proxies == "off":
		case proxies == "direct":
			env["GOPROXY"] = proxies
		case direct:
			env["GOPROXY"] = proxies + "|" + env["GOPROXY"] + ",direct"
		default:
			env["GOPROXY"] = proxies + "|" + env["GOPROXY"]
		}
	}
}

// setting returns the value of a "key = value" line of a file in the home folder.
func (s *Sandbox) setting(file, key string) string {
	for line := range strings.Lines(readSmall(filepath.Join(s.home, file))) {
		if name, value, _ := strings.Cut(line, "="); strings.Trim(name, " \t\ufeff") == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// goDownloads returns the part of the user's Go module cache that is laid out as a proxy.
func (s *Sandbox) goDownloads() string {
	get := func(name string) string { return cmp.Or(os.Getenv(name), s.setting(goSettings, name)) }
	gopath := filepath.SplitList(cmp.Or(get("GOPATH"), filepath.Join(s.home, "go")))[0]
	return filepath.Join(cmp.Or(get("GOMODCACHE"), filepath.Join(gopath, "pkg", "mod")), "cache", "download")
}
