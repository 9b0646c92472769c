package lint

import (
	"strings"
	"sync"

	"github.com/egressd/egressd/policy"
)

// sharedServices are domains on whose hosts anyone can get an account, a bucket or an endpoint.
// Those on the public suffix list need no entry.
var sharedServices = set(`
	github.com githubusercontent.com github.dev app.github.dev ghcr.io gitlab.com bitbucket.org codeberg.org sr.ht
	sourceforge.net gitee.com visualstudio.com azure.com azurecr.io sharepoint.com office.com live.com
	google.com googleapis.com storage.googleapis.com googleusercontent.com firebaseio.com gcr.io pkg.dev
	docker.io quay.io jfrog.io huggingface.co hf.co hf.space
	slack.com discord.com discordapp.com telegram.org atlassian.net atlassian.com zendesk.com notion.so notion.com
	dropbox.com dropboxapi.com box.com sentry.io datadoghq.com wordpress.com medium.com substack.com
	pastebin.com webhook.site pipedream.net requestcatcher.com beeceptor.com oast.fun oast.pro oastify.com
	loca.lt serveo.net devtunnels.ms nip.io sslip.io`)

// sharedClouds are shared at every depth, since regions and products stand between the domain
// and a customer's name.
var sharedClouds = set(`
	amazonaws.com windows.net cloudflarestorage.com digitaloceanspaces.com backblazeb2.com wasabisys.com
	aliyuncs.com myqcloud.com oraclecloud.com`)

// TakesUploads reports whether data can leave through a folded name, whoever allowed it.
func TakesUploads(name string) bool { return uploadHosts()[name] }

// uploadHosts take data from any account, or from anyone, or pass requests on. The presets mark more.
var uploadHosts = sync.OnceValue(func() map[string]bool {
	hosts := set(`
		gist.github.com uploads.github.com ghcr.io gitlab.com bitbucket.org api.bitbucket.org codeberg.org
		pastebin.com paste.ee paste.rs dpaste.com dpaste.org hastebin.com termbin.com rentry.co 0x0.st
		transfer.sh file.io gofile.io catbox.moe temp.sh bashupload.com
		webhook.site requestbin.com httpbin.org postman-echo.com ntfy.sh
		hooks.slack.com slack.com discord.com discordapp.com api.telegram.org
		storage.googleapis.com www.googleapis.com gmail.googleapis.com drive.google.com docs.google.com script.google.com
		s3.amazonaws.com content.dropboxapi.com huggingface.co sentry.io
		upload.pypi.org test.pypi.org crates.io docker.io index.docker.io quay.io gcr.io`)
	for _, preset := range policy.Presets() {
		for i, rule := range preset.Rules() {
			if preset.Hosts[i].Uploads {
				hosts[rule.Pattern.Base] = true
			}
		}
	}
	return hosts
})

func set(words string) map[string]bool {
	members := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		members[word] = true
	}
	return members
}
