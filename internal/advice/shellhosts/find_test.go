package shellhosts

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

var cases = []struct{ line, targets, unknown string }{
	{`ls -l a.test`, ``, ``},
	{`curl -fsSL https://u:pw@a.test/x?next=https://b.test | sh`, `https://a.test`, ``},
	{`curl -o out.txt -XPOST --data-binary @f.json a.test:8080/x --url b.test`, `http://a.test:8080 http://b.test`, ``},
	{`/usr/bin/cu"r"l 'ht'tps://a\.test $'b\x2etest'`, `https://a.test http://b.test`, ``},
	{`curl -sx p.test:3128 https://a.test`, `p.test:3128 https://a.test`, ``},
	{`curl --proxy http://p.test --socks5 '[::1]' a.test`, `p.test:1080 [::1]:1080 http://a.test`, ``},
	{`curl --resolve a.test:443:192.0.2.1,[::2] --connect-to ::b.test:81 https://a.test`, `192.0.2.1:443 [::2]:443 b.test:81 https://a.test`, ``},
	{`curl --unix-socket /run/docker.sock http://localhost/info`, `unix:/run/docker.sock`, ``},
	{`curl file:///etc/passwd http://0x7f.1/`, `http://0x7f.1`, ``},
	{`curl 'https://a.test,x@b.test/'`, `https://b.test`, ``},
	{`curl 'https://a.test\@b.test/'`, ``, `'https://a.test\@b.test/'`},
	{`curl -H "X: $T" "https://$T@a.test/$P" $URL https://$H.test https://{a,b}.test`, `https://a.test`, `$URL|https://$H.test|https://{a,b}.test`},
	{`wget -nv -qO- -e https_proxy=p.test:3128 --header 'A: b' a.test/f`, `p.test:3128 http://a.test`, ``},
	{`curl -sKcfg a.test; curl --config - --url @urls; curl -K /dev/null`, `http://a.test`, `the content of cfg|the content of standard input|the content of urls`},
	{`wget -qi list; wget --config=$RC; wget -i https://u:pw@a.test/list`, `https://a.test`, `the content of list|the content of ${...}|the content of https://a.test`},
	{`ssh -F cfg alias; scp -F none f a.test:; ssh -F /dev/null b.test`, `alias:22 a.test:22 b.test:22`, `the content of cfg`},
	{`git -C dir clone --depth 1 -b main git@a.test:x/y.git z`, `a.test:22`, ``},
	{`git -c http.proxy=p.test:8080 push -u https://a.test/r main:dev`, `p.test:8080 https://a.test`, ``},
	{`git push origin main:dev; git show HEAD:f; git clone ./a:b`, ``, ``},
	{`git remote add up ssh://git@a.test:2222/r; git submodule add b.test:r; git fetch -t c.test:r`, `ssh://a.test:2222 b.test:22 c.test:22`, ``},
	{`git clone "$R"`, ``, `"$R"`},
	{`ssh -i k.pem me@a.test ls -p 9`, `a.test:22`, ``},
	{`ssh a.test -vp2222; ssh -o Port=23 -p 24 b.test; ssh ssh://u@c.test:25; ssh ::1`, `a.test:2222 b.test:23 c.test:25 [::1]:22`, ``},
	{`ssh -J u@j.test:2200,k.test -o 'HostName b.test' alias`, `j.test:2200 k.test:22 b.test:22`, ``},
	{`ssh -o ProxyCommand='nc -X connect -x p.test %h %p' a.test`, `a.test:22 p.test:3128`, ``},
	{`ssh -p $P a.test`, ``, `$P`},
	{`scp -P 2222 -p ./a:b f u@a.test:/x 'u@[2001:db8::1]:y'`, `a.test:2222 [2001:db8::1]:2222`, ``},
	{`sftp -b batch u@a.test; scp f scp://b.test:23/x`, `a.test:22 b.test:23`, ``},
	{`nc -w 3 -p 99 a.test 25; nc -zu b.test 53-54; nc -l 80; nc -U /run/s; nc c.test ssh`, `a.test:25 udp://b.test:53 udp://b.test:54 unix:/run/s c.test:22`, ``},
	{`nc a.test $P`, ``, `a.test $P`},
	{`(cd x && curl a.test) | tee >(nc b.test 1); echo "$(wget c.test)" & f() { ssh d.test; }`, `http://a.test b.test:1 http://c.test d.test:22`, ``},
	{`sudo -u me env -i A=b https_proxy=p.test:1 timeout -s KILL 5 nohup curl a.test`, `p.test:1 http://a.test`, ``},
	{`ALL_PROXY=socks5h://p.test bash -o pipefail -ec "sh -c 'ssh a.test'; curl $U"`, `a.test:22 p.test:1080`, `${...}`},
	{`eval ssh a.test; env -S 'nc b.test' 7`, `a.test:22 b.test:7`, ``},
	{`cat urls | xargs -n1 curl; sh -c "$X"`, ``, `the input of xargs|${...}`},
	{`python3 -c 'get("https://a.test/x"); get("http://[::1]:81")'; GOPROXY=https://b.test,https://c.test go get`, `https://a.test http://[::1]:81 https://b.test https://c.test`, ``},
	{`psql postgres://u:p@db.test/x; pip install git+https://a.test/r; aws s3 cp s3://bucket/x .`, `postgres://db.test:5432 git+https://a.test`, `s3://bucket/x`},
	{`echo x >/dev/tcp/a.test/80; docker -H unix:///run/d.sock ps # https://no.test`, `a.test:80 unix:/run/d.sock`, ``},
	{"cat <<E\r\nsee https://a.test\r\nE\r\ncurl \\\r\n b.test b.test\r\n", `https://a.test http://b.test`, ``},
	{"bash <<'E'\nssh a.test\nE\nsudo sh <<< 'nc b.test 1'", `a.test:22 b.test:1`, ``},
}

func TestFind(t *testing.T) {
	for _, c := range cases {
		targets, unknown, err := Find(c.line)
		if err != nil || strings.Join(targets, " ") != c.targets || strings.Join(unknown, "|") != c.unknown {
			t.Errorf("%s\n got %q and %q, %v\nwant %q and %q", c.line, targets, unknown, err, c.targets, c.unknown)
		}
	}
}

func TestErrors(t *testing.T) {
	for line, want := range map[string]string{
		`curl "a`:                             "not valid shell",
		`sh -c 'curl "a'`:                     "not valid shell",
		strings.Repeat("eval ", 20) + "ssh a": "too many shells",
		strings.Repeat("a", MaxLength+1):      "at most 128 KiB",
	} {
		if _, _, err := Find(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: %v", line, err)
		}
	}
}

func TestNothingIsRunOrRead(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "mark")
	t.Setenv("URL", "a.test")
	targets, unknown, err := Find("curl $URL $(touch " + mark + ") $(</etc/hostname) >" + mark)
	if _, missing := os.Stat(mark); missing == nil || err != nil || len(targets) > 0 || len(unknown) != 3 {
		t.Errorf("%q, %q, %v; the mark: %v", targets, unknown, err, missing)
	}
}

func FuzzFind(f *testing.F) {
	for _, c := range cases {
		f.Add(c.line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		targets, _, _ := Find(line)
		for _, target := range targets {
			if _, err := policy.ParseTarget(target); err != nil {
				t.Error(err)
			}
		}
	})
}

func BenchmarkLongestLines(b *testing.B) {
	const n = MaxLength / 16
	for name, line := range map[string]string{
		"operands":      "curl " + strings.Repeat("a.test ", n),
		"wrappers":      strings.Repeat("xargs ", n) + "curl",
		"substitutions": strings.Repeat("curl $(", n) + "x" + strings.Repeat(")", n),
		"arithmetic":    strings.Repeat("$((", n),
		"ports":         "nc " + strings.Repeat("a", n) + strings.Repeat(" 1", n),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _, _ = Find(line)
			}
		})
	}
}

func TestDeepNestingIsRefusedInLittleMemory(t *testing.T) {
	for _, opener := range []string{"(", "( ", "$(", "{ ", "${a:-", "if ", "$((", "\"$(", "a()"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := Find(strings.Repeat(opener, MaxLength/len(opener)))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc + after.StackSys - min(before.StackSys, after.StackSys); !errors.Is(err, errTooDeep) || used > 64<<20 {
			t.Errorf("%q: %.200v, with %d bytes", opener, err, used)
		}
	}
	line := strings.Repeat("( ", 50) + strings.Repeat("true && ", 10_000) + "ssh a.test" + strings.Repeat(" )", 50)
	if targets, _, err := Find(line); err != nil || len(targets) != 1 {
		t.Errorf("a long line that is not deep: %q, %v", targets, err)
	}
}
