<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="store/runs/borne@flaky against store/runs/borne@base" tests="1" failures="0" errors="0">
    <testcase classname="flaky" name="gsm8k/direct exact_match">
      <system-out>model: flaky vs base
benchmark: gsm8k
method: direct
metric: exact_match
base: 100.00
candidate: 100.00
delta: +0.00
95% CI: [-15.64, +15.64]
p: 1
adjusted p: 1
verdict: not significant
gained: 0
lost: 0
detectable: 46.57
n: 19
missing: 1
1 sample(s) unscored in the candidate, first id 2</system-out>
    </testcase>
  </testsuite>
</testsuites>
