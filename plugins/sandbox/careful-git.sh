#!/bin/sh
# Stands in for git where it cannot write all of the working tree: the workspace is a subfolder,
# or the tree holds hooks. Git would do half of a switch there, and report success. This refuses it whole.
# The sandbox sets git, top and subfolder here, and in_hooks, which limits a command to the hooks.
#SETTINGS

# blocked prints the files that a git diff command lists, and that cannot be written.
blocked() {
	[ -z "$subfolder" ] || "$git" -C "$top" "$@" -- :/ ":(top,exclude,literal)$subfolder"
	in_hooks "$git" -C "$top" "$@"
}

differ() { blocked diff-tree -r --name-only "$1" "$2"; }

# commit_of also guesses a remote's branch, as git does.
commit_of() {
	"$git" rev-parse -q --verify "$1" || "$git" for-each-ref --count=1 --format='%(refname)' "refs/remotes/*/$1"
}

# obstacles prints what stands in the way of a git command, if anything does.
obstacles() {
	while :; do
		case $1 in
		-C) cd "$2" && shift 2 || return ;;
		-c) shift 2 || return ;;
		--git-dir* | --work-tree*) return ;;
		-*) shift ;;
		*) break ;;
		esac
	done
	verb=$1
	case $verb in
	diff | checkout | switch | merge | rebase | reset | cherry-pick | revert | stash | pull | bisect | am) shift ;;
	*) return ;;
	esac
	[ "$("$git" rev-parse --show-toplevel)" = "$top" ] || return

	# A command that names paths fails by itself if it cannot write them.
	words=0 previous='' branching=''
	for word in "$@"; do
		[ "$previous" = -- ] && return
		case $word in
		--abort | --continue | -h | --help) return ;;
		-b | -B | --orphan) branching=yes ;;
		-*) ;;
		*) words=$((words + 1)) ;;
		esac
		previous=$word
	done
	[ "$verb" = checkout ] && [ $words -gt 1 ] && [ -z "$branching" ] && return

	case "$verb $*" in
	diff*)
		"$git" diff "$@" >/dev/null
		[ $? -gt 1 ] && [ -n "$subfolder" ] && [ -n "$(blocked diff-files --name-only)" ] && echo :unreadable
		return
		;;
	reset*--hard* | reset*--merge* | reset*--keep*) ;;
	reset* | "stash list"* | "stash show"* | "stash drop"* | "stash clear"*) return ;;
	pull* | bisect* | am*) [ -z "$subfolder" ] || echo "other files"; return ;;
	"stash pop"* | "stash apply"*) [ $words -gt 1 ] || set -- stash ;;
	"merge " | "rebase ") set -- "@{upstream}" ;;
	esac
	case $verb in
	stash | reset | rebase) blocked diff-index --name-only HEAD ;;
	esac
	for word in "$@"; do
		[ "$word" = - ] && word="@{-1}"
		case $verb:$word in
		*:-*) ;;
		cherry-pick:* | revert:* | stash:*)
			for commit in $("$git" rev-list --no-walk "$word" --); do differ "$commit^" "$commit"; done ;;
		merge:*) differ "$("$git" merge-base HEAD "$word")" "$word" ;;
		*) differ HEAD "$(commit_of "$word")" ;;
		esac
	done
}

obstacle=$(obstacles "$@" 2>/dev/null </dev/null | head -n 1)
case $obstacle in
'') exec "$git" "$@" ;;
:unreadable)
	echo "ohfw: this shows only $subfolder. Files outside the workspace have changed too, and cannot be read." >&2
	exec "$git" "$@" -- ":(top,literal)$subfolder"
	;;
esac
echo "ohfw: nothing was done. This git command would change $obstacle, which is outside the workspace or is a git hook." >&2
echo "Name the paths, as in 'git checkout BRANCH -- PATH' or 'git stash push -- PATH'. Or ask the user to run it." >&2
[ -z "$subfolder" ] || echo "To work on the whole repository, the user can start ohfw with --workspace $top" >&2
exit 1
