package sandbox

import (
	"cmp"
	"fmt"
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

	// login matches an address with a user name or password in it.
	login = regexp.MustCompile(`://[^/\s]*@|^[^/\s]*:[^/\s]*@`)
)

// environment returns a process's variables. rules is nil if it is unconfined.
func (s *Sandbox) environment(o Options, home, temp string, rules *policy) []string {
	allowed := slices.Concat(everyProcess, pathVariables)
	if rules == nil || rules.Network == networkOpen || rules.Network == networkAsked {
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
		s.pointAtTools(env, o, rules)
	}
	if !o.Bare {
		maps.Copy(env, hostVariables(s.config.PassEnv))
		maps.Copy(env, s.config.Env)
	}
	if rules != nil && rules.Network == networkProxied {
		pointAtProxy(env)
	}
	if o.Secrets {
		maps.Copy(env, s.config.SecretEnv)
	}
	var all []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		all = append(all, name+"="+env[name])
	}
	if s.Confines() && (rules == nil || o.Apart != "" || s.hasMoreSockets(o)) { // It has more rights than a command.
		return s.Trust(o.Workspace).clean(all)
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
func (s *Sandbox) pointAtTools(env map[string]string, o Options, rules *policy) {
	for name, dir := range map[string]string{"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "PYTHONUSERBASE": ".local"} {
		if dir = filepath.Join(s.home, dir); env[name] == "" && exists(dir) {
			env[name] = dir
		}
	}
	if o.Bare {
		return
	}
	if rules.bin != "" {
		env["PATH"] = rules.bin + string(filepath.ListSeparator) + env["PATH"]
	}
	env["MAVEN_OPTS"] = javaOptions(env["HOME"], env["TMPDIR"], rules.Network == networkProxied)
	env["GRADLE_OPTS"] = env["MAVEN_OPTS"]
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
		case rules.Network == networkCut || proxies == "off":
		case proxies == "direct":
			env["GOPROXY"] = proxies
		case direct:
			env["GOPROXY"] = proxies + "|" + env["GOPROXY"] + ",direct"
		default:
			env["GOPROXY"] = proxies + "|" + env["GOPROXY"]
		}
	}
}

// pointAtProxy sends the usual tools through a cell's proxy. Its loopback interface is its own.
func pointAtProxy(env map[string]string) {
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		env[name] = "http://" + proxyAddress
	}
	env["NO_PROXY"] = "localhost,127.0.0.1,::1,0.0.0.0"
	env["no_proxy"] = env["NO_PROXY"]
	env["NODE_USE_ENV_PROXY"] = "1"
}

// javaOptions tells Maven and Gradle what Java takes from no variable.
func javaOptions(home, temp string, proxied bool) string {
	var options []string
	if !strings.Contains(home+temp, " ") { // Their scripts would split such a path.
		options = append(options, "-Duser.home="+home, "-Djava.io.tmpdir="+temp)
	}
	if proxied {
		for _, scheme := range []string{"http", "https"} {
			options = append(options, "-D"+scheme+".proxyHost=127.0.0.1", fmt.Sprintf("-D%s.proxyPort=%d", scheme, proxyPort))
		}
		options = append(options, "-Daether.connector.http.useSystemProperties=true", "-Daether.transport.apache.useSystemProperties=true")
	}
	return strings.Join(options, " ")
}
