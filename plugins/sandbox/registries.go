package sandbox

import (
	"cmp"
	"encoding/xml"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// This file reads where the user's package managers are told to download from.
// Their files may hold credentials too, so commands get only these parts of them.

// toolSettings maps settings in files to the variables that stand in for them. A relative file is in the home folder.
var toolSettings = []struct{ file, key, variable string }{
	{".npmrc", "registry", "NPM_CONFIG_REGISTRY"},
	{".config/pip/pip.conf", "index-url", "PIP_INDEX_URL"},
	{".pip/pip.conf", "index-url", "PIP_INDEX_URL"},
	{"/etc/pip.conf", "index-url", "PIP_INDEX_URL"},
	{".config/pip/pip.conf", "extra-index-url", "PIP_EXTRA_INDEX_URL"},
	{goSettings, "GOFLAGS", "GOFLAGS"},
	{goSettings, "GOPROXY", "GOPROXY"},
	{goSettings, "GOPRIVATE", "GOPRIVATE"},
	{goSettings, "GONOSUMDB", "GONOSUMDB"},
	{goSettings, "GOSUMDB", "GOSUMDB"},
	{goSettings, "GOTOOLCHAIN", "GOTOOLCHAIN"},
}

const goSettings = ".config/go/env"

var registryVariables = strings.Fields(`NPM_CONFIG_REGISTRY PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX_URL UV_DEFAULT_INDEX GOPROXY`)

// setting returns the value of a "key = value" line of a file in the home folder.
func (s *Sandbox) setting(file, key string) string {
	for line := range strings.Lines(readSmall(under(s.home, file))) {
		if name, value, _ := strings.Cut(line, "="); strings.Trim(name, " \t\ufeff") == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// registryHosts returns the hosts, with their ports, of the registries that the user has chosen.
func (s *Sandbox) registryHosts() (found []string) {
	var addresses []string
	for _, value := range hostVariables(registryVariables) {
		addresses = append(addresses, value)
	}
	for _, name := range registryVariables {
		addresses = append(addresses, s.config.Env[name])
		for _, setting := range toolSettings {
			if setting.variable == name {
				addresses = append(addresses, s.setting(setting.file, setting.key))
			}
		}
	}
	for source := range maps.Values(s.cargoSources()) {
		addresses = append(addresses, strings.TrimPrefix(source.Registry, "sparse+"))
	}
	for _, mirror := range s.mavenMirrors() {
		addresses = append(addresses, strings.TrimSpace(mirror.URL))
	}
	for _, address := range strings.FieldsFunc(strings.Join(addresses, " "), func(r rune) bool { return strings.ContainsRune(` ,|"'`, r) }) {
		u, err := url.Parse(address)
		if err != nil || u.Hostname() == "" || strings.Contains(u.Host, "*") {
			continue
		}
		if usual := map[string]string{"http": "80", "https": "443"}[u.Scheme]; usual != "" {
			found = append(found, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usual)))
		}
	}
	return found
}

type cargoSource struct {
	Registry    string `toml:"registry,omitempty"`
	ReplaceWith string `toml:"replace-with,omitempty"`
}

type cargoConfig struct {
	Source map[string]cargoSource `toml:"source,omitempty"`
}

// cargoSources returns the user's mirrors of crates, if all of them are of use in the sandbox.
func (s *Sandbox) cargoSources() map[string]cargoSource {
	var config cargoConfig
	file := filepath.Join(cmp.Or(os.Getenv("CARGO_HOME"), filepath.Join(s.home, ".cargo")), "config.toml")
	if toml.Unmarshal([]byte(readSmall(file)), &config) != nil {
		return nil
	}
	for _, source := range config.Source {
		_, known := config.Source[source.ReplaceWith]
		if login.MatchString(source.Registry) || source.Registry == "" && !known {
			return nil
		}
	}
	return config.Source
}

type mavenMirror struct {
	ID  string `xml:"id"`
	Of  string `xml:"mirrorOf"`
	URL string `xml:"url"`
}

type mavenSettings struct {
	XMLName xml.Name      `xml:"settings"`
	Mirrors []mavenMirror `xml:"mirrors>mirror"`
}

func (s *Sandbox) mavenMirrors() (mirrors []mavenMirror) {
	var settings mavenSettings
	_ = xml.Unmarshal([]byte(readSmall(filepath.Join(s.home, ".m2", "settings.xml"))), &settings)
	for _, mirror := range settings.Mirrors {
		if !login.MatchString(mirror.URL) {
			mirrors = append(mirrors, mirror)
		}
	}
	return mirrors
}

// mirrorFiles returns the files that tell cargo and Maven of the user's mirrors, by their names in a home folder.
func (s *Sandbox) mirrorFiles() map[string]string {
	files := map[string]string{}
	if sources := s.cargoSources(); len(sources) > 0 {
		text, _ := toml.Marshal(cargoConfig{sources})
		files[".cargo/config.toml"] = string(text)
	}
	if mirrors := s.mavenMirrors(); len(mirrors) > 0 {
		text, _ := xml.Marshal(mavenSettings{Mirrors: mirrors})
		files[".m2/settings.xml"] = string(text)
	}
	return files
}

// goDownloads returns the part of the user's Go module cache that is laid out as a proxy.
func (s *Sandbox) goDownloads() string {
	get := func(name string) string { return cmp.Or(os.Getenv(name), s.setting(goSettings, name)) }
	gopath := filepath.SplitList(cmp.Or(get("GOPATH"), filepath.Join(s.home, "go")))[0]
	return filepath.Join(cmp.Or(get("GOMODCACHE"), filepath.Join(gopath, "pkg", "mod")), "cache", "download")
}
