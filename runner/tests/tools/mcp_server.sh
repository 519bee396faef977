# A small MCP server. It lists the tools in the file `tools`, and logs to `starts` and `received`.
sleep 600 &
echo $$ $! >>starts
echo 'A banner, which is "not JSON-RPC'

reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() { reply "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }

while IFS= read -r line; do
    printf '%s\n' "$line" >>received
    id=${line#*\"id\":}
    id=${id%%[!0-9]*}
    case $line in
    *'"method":"initialize"'*)
        reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"mock","version":"1"}}' ;;
    *'"cursor":"2"'*) reply '{"tools":[{"name":"on_page_two","inputSchema":{"type":"object"}}]}' ;;
    *'"method":"tools/list"'*) reply "{\"tools\":[$(cat tools)],\"nextCursor\":\"2\"}" ;;
    *'"name":"crash"'*) echo "giving up on $TOKEN" >&2; exit 7 ;;
    *'"name":"ignore"'*) ;;
    *'"name":"hang"'*) sleep 600 ;;
    *'"name":"file"'*) reply "$(cat result)" ;;
    *'"name":"refuse"'*)
        printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32602,"message":"no"}}\n' "$id" ;;
    *'"name":"ping"'*)
        echo '{"jsonrpc":"2.0","id":"p","method":"ping"}'
        read -r line
        case $line in *'"result"'*) say pong ;; *) say "no pong" ;; esac ;;
    *'"name":"announce"'*)
        echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
        say announced ;;
    *'"method":"tools/call"'*) say done ;;
    esac
done
