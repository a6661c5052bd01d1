# Runs in the checker's sandbox, as: checker_guard.sh CHECKER_FOLDER COMMAND...
# A link from the workspace to the checker's own files would pass the expected answer off as the agent's work.
checker=$1
shift
find "$PWD" -path "$checker" -prune -o -type l -exec sh -c '
    checker=$1
    shift
    for link; do
        for target in "$(readlink "$link")" "$(realpath -m "$link")"; do
            case /$target/ in
                //dev/null/) ;;
                /"$checker"/* | //opt/verifier/* | /// | //proc/* | //dev/* | */../proc/* | */../dev/*)
                    echo "the workspace links to what only the checker may read: $link" >&2
                    exit 1 ;;
            esac
        done
    done' sh "$checker" {} + || exit 1
exec "$@"
