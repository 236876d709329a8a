<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="results/runs/gated@tuned against results/runs/gated@base" tests="1" failures="0" errors="0">
    <testcase classname="tuned" name="demo/cot exact_match">
      <system-out>model: tuned vs base
benchmark: demo
method: cot
metric: exact_match
base: 33.33
candidate: 33.33
delta: +0.00
95% CI: [-60.59, +60.59]
p: 1
adjusted p: 1
verdict: not significant
gained: 0
lost: 0
detectable: -
n: 6</system-out>
    </testcase>
  </testsuite>
</testsuites>
