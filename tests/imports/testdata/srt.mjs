// Asks sandbox-runtime's own code, and opens no socket.
//   srt.mjs PACKAGE keys       prints the keys of its network schema
//   srt.mjs PACKAGE verdicts   reads {lists, requests}, and prints for each list whether each request passes
import { readFileSync } from 'node:fs'

const [root, task] = process.argv.slice(2)
const load = name => import(`${root}/dist/sandbox/${name}.js`)
const { NetworkConfigSchema } = await load('sandbox-config')
const { matchesDomainPattern, matchesDomainPatternWithPort } = await load('domain-pattern')
const { judgeConnection, refusalOfRequest } = await load('network-rules')
const { createResolvedAddressGuard } = await load('resolved-address-guard')

// The steps are those of its proxy, with nobody to answer a question.
async function passes(network, guard, { Method, Scheme, Host, Addr, Port, Path, HasBody }) {
  const listed = list => list.some(entry => matchesDomainPatternWithPort(Host, Port, entry))
  const isRead = network.tlsTerminate && !network.tlsTerminate.excludeDomains?.some(entry => matchesDomainPattern(Host, entry))
  const byRules = await judgeConnection(network, Host, Port, !isRead ? 'unread' : Method ? 'read' : 'tunnel')
  if (listed(network.deniedDomains) || typeof byRules === 'string') return false
  if (!listed(network.allowedDomains) && !byRules || !guard.permits(Host, Addr, Port)) return false
  const request = { method: Method, url: `${Scheme}://${Host}:${Port}${Path}`, headers: new Headers(HasBody ? { 'content-length': '1' } : {}) }
  return !Method || await refusalOfRequest(network, request) === undefined
}

if (task === 'keys') {
  console.log(JSON.stringify(Object.keys(NetworkConfigSchema.shape)))
} else {
  const { lists, requests } = JSON.parse(readFileSync(0))
  const verdicts = []
  for (const list of lists) {
    const network = NetworkConfigSchema.parse(list)
    const guard = createResolvedAddressGuard({ ...network, localAddresses: () => [] })
    verdicts.push(await Promise.all(requests.map(request => passes(network, guard, request))))
  }
  console.log(JSON.stringify(verdicts))
}
