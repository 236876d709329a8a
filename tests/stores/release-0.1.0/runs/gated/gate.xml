<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="store/runs/gated@tuned against store/runs/gated@base" tests="1" failures="0" errors="0">
    <testcase classname="tuned" name="gsm8k/direct exact_match">
      <system-out>model: tuned vs base
benchmark: gsm8k
method: direct
metric: exact_match
base: 100.00
candidate: 100.00
delta: +0.00
95% CI: [-14.80, +14.80]
p: 1
adjusted p: 1
verdict: not significant
gained: 0
lost: 0
detectable: 44.24
n: 20</system-out>
    </testcase>
  </testsuite>
</testsuites>
