package policy

// leftOut holds the hosts on a vendor's published list that its preset does not open, as each would
// open more than the tool needs or serves only an extra.
var leftOut = map[string]string{
	"mcp-proxy.anthropic.com":      "Claude Code's connectors use it. The claude preset leaves it out, as it passes requests on to any MCP server.",
	"bridge.claudeusercontent.com": "Claude in Chrome uses it. The claude preset leaves it out, as it drives a browser outside the guard.",
	"sso.claude.com":               "Signing in to Claude by SSO uses it. Sign in outside the guard.",

	"http-intake.logs.us5.datadoghq.com": datadog,
	"browser-intake-us5-datadoghq.com":   datadog,
	"ab.chatgpt.com":                     "Codex's telemetry goes there, and Codex works without it.",
	"play.googleapis.com":                "Gemini CLI's telemetry goes there, and it works without it.",

	"storage.googleapis.com": "Large Go modules and Claude Code's plugin counts are there. No preset has it, as it takes uploads to anyone's bucket; " +
		"a rule such as GET https://storage.googleapis.com/BUCKET/ opens one bucket.",
	"www.googleapis.com": "Gemini CLI asks it for your e-mail address. The gemini preset leaves it out, as it takes uploads to anyone's Drive; " +
		"GET https://www.googleapis.com/oauth2/v2/userinfo is enough.",

	"github-cloud.s3.amazonaws.com": lfsUploads,
	"lfs.github.com":                lfsUploads,
	"uploads.github.com": "Release files are uploaded there. The github preset has it only under inspect = true, for repos, " +
		"as it takes uploads from any account.",

	"copilot-proxy.githubusercontent.com":     "Copilot's suggestions in editors use it. The copilot preset has only what the agent needs.",
	"origin-tracker.githubusercontent.com":    "Copilot's suggestions in editors use it. The copilot preset has only what the agent needs.",
	"copilot-telemetry.githubusercontent.com": copilotTelemetry,
	"collector.github.com":                    copilotTelemetry,
	"default.exp-tas.com":                     copilotTelemetry,

	"cloudaicompanion.googleapis.com": codeAssist, "serviceusage.googleapis.com": codeAssist, "people.googleapis.com": codeAssist,
	"cloudresourcemanager.googleapis.com": codeAssist, "firebaselogging-pa.googleapis.com": codeAssist,

	"crates.io":       "cargo publish and cargo search use it. The cargo preset leaves it out, as it takes uploads from any account.",
	"upload.pypi.org": "Packages are published there. The pypi preset leaves it out, as it takes uploads from any account.",
	"ghcr.io": "It is GitHub's container registry. No preset has it, as it takes uploads from any account; GET https://ghcr.io/ and " +
		"GET https://pkg-containers.githubusercontent.com/ are enough for a pull.",
	"docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com": "Docker Hub may send a pull there. The docker preset leaves it out, " +
		"as its addresses serve anyone's bucket; a rule with GET https:// before the name is enough.",
}

const (
	datadog          = "Claude Code's telemetry goes there, and it works without it. No preset has it, as it takes uploads to anyone's account."
	codeAssist       = "Gemini Code Assist uses it in editors. The gemini preset has only what Gemini CLI needs."
	copilotTelemetry = "Copilot's telemetry goes there, and it works without it."
	lfsUploads       = "Pushing with Git LFS uses it. The github preset has it only under inspect = true, for repos, " +
		"as it takes uploads from any account."
)

// Advice returns a sentence or two on a refused target that a preset's tool needs and the preset
// leaves out on purpose, or "".
func (p *Policy) Advice(t Target) string {
	isGitHub := t.Host == "github.com" || t.Host == "release-assets.githubusercontent.com"
	switch narrow := p.firstFor(t.Host, Rule.IsNarrowPreset); {
	case narrow != nil && isGitHub && t.Port == sshPort:
		return "Under inspect = true the github preset has no ssh, which would reach anyone's repository. Use an https:// remote."
	case narrow != nil && narrow.preset&anyCase != 0 && p.ServiceAt(t.Host) == GitHub && t.IsRequest() && !t.Reads():
		return "The github preset writes only to the repositories in repos (--repo owner/name), and there only code, issues, " +
			"pull requests and releases: no settings, keys, hooks or forks."
	case narrow != nil:
		return ""
	case isGitHub && p.HasPreset("maven"):
		return "Gradle's own download is redirected to GitHub. The maven preset leaves it out, as it takes uploads from any account; " +
			"GET https://github.com/gradle/gradle-distributions/releases and GET https://release-assets.githubusercontent.com/ are enough."
	}
	return leftOut[t.Host]
}
