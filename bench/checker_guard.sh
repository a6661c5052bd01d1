# Runs in the checker's sandbox, as: checker_guard.sh CHECKER_FOLDER SCRATCH_FOLDER:... COMMAND...
# A link from the workspace to the checker's own files would pass the expected answer off as the agent's work.
# One into a scratch folder leads nowhere yet, and could only reach what the checker writes there, so it is removed.
checker=$1
scratch=$2
shift 2
if [ ! -w / ]; then  # A fresh root, on which the agent's programs come last.
    scratch=/tmp:/root${scratch:+:$scratch}
    system= own= IFS=:
    for folder in $PATH; do
        case $folder/ in "$PWD"/* | / | [!/]*) own=$own:$folder ;; *) system=$system:$folder ;; esac
    done
    PATH=${system#:}$own
    unset IFS
fi
find "$PWD" -path "$checker" -prune -o -type l -exec sh -c '
    checker=$1
    scratch=$2
    shift 2
    set -f
    IFS=:
    for link; do
        real=$(realpath -m "$link")
        for target in "$(readlink "$link")" "$real"; do
            case /$target/ in
                //dev/null/) ;;
                /"$checker"/* | //opt/verifier/* | /// | //proc/* | //dev/* | */../proc/* | */../dev/*)
                    echo "the workspace links to what only the checker may read: $link" >&2
                    exit 1 ;;
            esac
        done
        case $real/ in / | "$PWD"/*) continue ;; esac
        for folder in $scratch; do
            case $real/ in "$folder"/*) rm -f "$link" || exit 1 ;; esac
            case $folder/ in "$real"/*) rm -f "$link" || exit 1 ;; esac
        done
    done' sh "$checker" "$scratch" {} + || exit 1
export PYTHONPATH="/opt/verifier${PYTHONPATH:+:$PYTHONPATH}"
exec "$@"
