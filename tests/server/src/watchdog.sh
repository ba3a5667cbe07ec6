# Removes a sandbox ($1) once its owner is gone. Standard input is a pipe from the owner, so it ends
# however the owner does. The last line on it is the process group that is still running, if any.
trap '' HUP INT TERM
group=
while read -r line; do group=$line; done

if [ -n "$group" ]; then
    kill -s QUIT -- "-$group"
    tries=50
    while [ "$tries" -gt 0 ] && kill -s 0 -- "-$group"; do
        sleep 0.1
        tries=$((tries - 1))
    done
    [ "$tries" -gt 0 ] || kill -s KILL -- "-$group"
fi
rm -rf -- "$1"
