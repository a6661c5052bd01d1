#!/bin/bash
# Runs while an image is built. It puts /testbed into the task's first state, and leaves no trace of any other state.
set -euo pipefail
here=$(dirname "$0")
cd /testbed
export GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
git() { command git -c safe.directory=/testbed -c user.name=task -c user.email=task@localhost "$@"; }

# Give the bug to the copies of a file that an installation left, in build/ or site-packages.
overwrite_copies() {
    local path=$1 clean copy
    clean=$(git rev-parse --quiet --verify "HEAD:$path") || return 0
    while IFS= read -r -d '' copy; do
        [[ ! $copy -ef $path && $(git hash-object --no-filters "$copy") == "$clean" ]] || continue
        git ls-files --error-unmatch -- "$copy" &> /dev/null || cp --remove-destination "$path" "$copy"
    done < <(find /testbed /opt/miniconda3/envs -type f -path "*/${path#src/}" -not -path '*/_vendor/*' -print0 2> /dev/null)
}

if [[ -f $here/bug.diff ]]; then
    git apply --whitespace=nowarn "$here/bug.diff"
    git apply --numstat -z "$here/bug.diff" > "$here/broken"
fi
# Only the agent's image has hide.sh.
if [[ -f $here/hide.sh && -f $here/broken ]]; then
    while IFS=$'\t' read -r -d '' _ _ path; do
        if [[ -f $path ]]; then overwrite_copies "$path"; fi
    done < "$here/broken"
fi
if [[ -f $here/hide.sh ]]; then source "$here/hide.sh"; fi
find . -name .venv -prune -o -name '*.pyc' -type f -print0 | xargs -0 -r rm -f

# A new repository with one commit has no other refs, no reflog, and no packed or dangling objects.
version=$(git describe --tags --abbrev=0 2> /dev/null || true)
git ls-files -z --cached --ignored --exclude-standard > "$here/tracked"
rm -rf .git
find . -name .git -type f -delete
git init --quiet
mkdir -p .git/info
printf '%s\n' /.venv __pycache__/ '*.pyc' > .git/info/exclude
echo '* -text -filter -ident -working-tree-encoding' > .git/info/attributes
git add --all
git update-index --add --remove -z --stdin < "$here/tracked"
git -c gc.auto=0 commit --quiet --no-verify --allow-empty --message 'Initial commit'
if [[ $version ]]; then git tag "$version"; fi  # Some packages take their version from it.
git ls-files --others --ignored --exclude-standard --directory | sed 's|^|/|' > "$here/ignored"
cat "$here/ignored" >> .git/info/exclude

# The agent's diff is taken against this copy, so that it may commit, reset or delete its own.
mkdir -p /var/lib
cp -a .git /var/lib/task-base.git
