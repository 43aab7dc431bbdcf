#!/bin/sh
# Stands in for git where the workspace is only a part of its repository. There git could
# not change the other files, and yet would report success. So this refuses such a command.
# The sandbox sets git, top and workspace on the next line.
#SETTINGS

# A subshell, so that the arguments are left as they came.
problem=$(
	while [ $# -gt 0 ]; do
		case $1 in
		-C) cd "$2" 2>/dev/null || exit; shift 2 ;;
		-c) shift 2 ;;
		--git-dir* | --work-tree*) exit ;;
		-*) shift ;;
		*) break ;;
		esac
	done
	verb=$1
	case $verb in checkout | switch | merge | rebase | reset | cherry-pick | revert | stash | pull | bisect | am) shift ;; *) exit ;; esac
	[ "$("$git" rev-parse --show-toplevel 2>/dev/null)" = "$top" ] || exit
	case " $* " in *" -- "?* | *" --abort "* | *" --continue "* | *" -h "* | *" --help "*) exit ;; esac
	outside=":(top,exclude,literal)${workspace#"$top"/}"
	differ() { "$git" diff-tree -r --name-only "$1" "$2" -- :/ "$outside" 2>/dev/null | head -n 1; }

	case "$verb $*" in
	reset*--hard* | reset*--merge* | reset*--keep*) ;;
	reset* | "stash list"* | "stash show"* | "stash drop"* | "stash clear"*) exit ;;
	pull* | bisect* | am*) echo "other files"; exit ;;
	"stash pop"* | "stash apply"*) [ $# -gt 1 ] || set -- stash ;;
	esac
	case $verb in
	stash | reset | rebase) "$git" -C "$top" diff-index --name-only HEAD -- :/ "$outside" 2>/dev/null | head -n 1 ;;
	esac
	[ "$verb" = merge ] || [ "$verb" = rebase ] && [ $# = 0 ] && set -- "@{upstream}"
	for word in "$@"; do
		[ "$word" = - ] && word="@{-1}"
		case $verb:$word in
		*:-*) ;;
		cherry-pick:* | revert:* | stash:*)
			for commit in $("$git" rev-list --no-walk "$word" -- 2>/dev/null); do differ "$commit^" "$commit"; done ;;
		merge:*) differ "$("$git" merge-base HEAD "$word" 2>/dev/null)" "$word" ;;
		*) differ HEAD "$("$git" rev-parse -q --verify "$word^{commit}" || "$git" for-each-ref --count=1 --format='%(refname)' "refs/remotes/*/$word")" ;;
		esac
	done
)
if [ -n "$problem" ]; then
	echo "ohfw: nothing was done. This git command would change $(echo "$problem" | head -n 1), outside the workspace $workspace." >&2
	echo "Limit it to this folder, as in 'git checkout BRANCH -- .' or 'git stash push -- .'. Or ask the user to run it, or to start ohfw with --workspace $top" >&2
	exit 1
fi
exec "$git" "$@"
