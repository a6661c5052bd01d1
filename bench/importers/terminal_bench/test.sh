#!/bin/bash
# Runs a Terminal-Bench 1 task's tests, and reads the verdict from what they print. Their exit code has no meaning.

pytest_passed() {
    local line in_summary= passed=
    while IFS= read -r line || [[ $line ]]; do
        if [[ ! $in_summary ]]; then
            [[ $line == *short\ test\ summary\ info* && $line == *=*info*=* ]] && in_summary=1
            continue
        fi
        while [[ $line =~ $'\e'\[[0-9\;]*m ]]; do line=${line//"${BASH_REMATCH[0]}"/}; done
        [[ $line =~ ^[[:space:]]*(FAILED|ERROR|XPASS):?[[:space:]]+[^[:space:]] ]] && return 1
        [[ $line =~ ^[[:space:]]*(PASSED|XFAIL|SKIPPED):?[[:space:]]+[^[:space:]] ]] && passed=1
    done < "$log"
    [[ $passed ]]
}

# Whether the results of the benchmark $1 are the words $2.
results_are() {
    local pattern="$1 results starts here[[:space:]]*$2[[:space:]]*$1 results ends here"
    [[ $(< "$log") =~ $pattern ]]
}

log=/logs/verifier/run-tests.log
@IN_TERMINAL@ /tests/run-tests.sh > "$log" 2>&1
cat "$log"
if @PASSED@; then reward=1; else reward=0; fi
echo "$reward" > /logs/verifier/reward.txt
