# Runs RabbitMQ ($1) and a port mapper of its own in a folder ($2) until standard input ends, which
# it does however the test does. Then it kills them and removes the folder.
exec >/dev/null 2>&1
set -m
cd "$2" || exit
(
    epmd -address 127.0.0.1 &
    "$1"
    mv output stopped
) </dev/null >output 2>&1 &
group=$!

read -r
kill -s KILL -- "-$group"
wait
rm -rf -- "$2"
