"""`python -m perf.proxy`: what a model call costs in the proxy, beside three peer gateways.

- The peers are installed into an environment of their own, at the versions in peers.txt.
- A rollout is 13 Chat Completions calls. Its first prompt has 12,800 tokens, of which all rollouts share 12,200, as in
  Claude Code. Each turn adds 450, with a reply of 200. Clawtree's stored tokens are checked.
- CPU time is that of every process on the request's path, which Ray's own daemons are not. They are reported apart.
- Clawtree also saves each running rollout's calls, as a run does by default. It digests no workspaces: there are none.
- The gateways take turns. The time for one rollout at a time is the median of 5 rounds of 30 rollouts.
- Memory is the growth of resident memory while the rollouts are held.
"""
