//! What callers see of a group: the command `nodes`, and its errors.

use maybed_protocol::{Decoder, Error, ErrorCode, NodesOp, Reply, Request};

use crate::resp;

fn in_text_and_resp(line: &str) -> [Vec<u8>; 2] {
    let words: Vec<_> = format!("MAYBED {line}").split(' ').map(Vec::from).collect();
    [format!("{line}\n").into(), resp::encode(&words)]
}

fn rendered(input: &[u8], reply: &Reply) -> String {
    let mut output = Vec::new();
    Decoder::new(1, 1000).decode(input).unwrap().unwrap().format.render(reply, &mut output);
    String::from_utf8(output).unwrap()
}

#[test]
fn nodes_takes_a_verb_and_an_address() {
    for (line, op) in [
        ("nodes", NodesOp::List),
        ("nodes ADD a:1", NodesOp::Add { address: "a:1" }),
        ("nodes remove [::1]", NodesOp::Remove { address: "[::1]" }),
        ("nodes transfer", NodesOp::Transfer { address: None }),
        ("nodes transfer b", NodesOp::Transfer { address: Some("b") }),
    ] {
        for input in in_text_and_resp(line) {
            let mut decoder = Decoder::new(1, 1000);
            assert_eq!(decoder.decode(&input).unwrap().unwrap().request, Request::Nodes(op));
        }
    }
    for line in ["nodes add", "nodes drop a", "nodes add a:b", "nodes remove a b", "nodes add a,b"]
    {
        let [text, resp] = in_text_and_resp(line).map(|input| rendered(&input, &Reply::Done));
        assert!(text.starts_with("Client Error: ") && resp.starts_with("-ERR "), "{line}");
    }
}

#[test]
fn a_group_s_errors_read_neither_as_no_nor_as_an_error_that_clients_retry() {
    for (code, prefix) in
        [(ErrorCode::Unavailable, "-UNAVAILABLE"), (ErrorCode::OutcomeUnknown, "-ERR")]
    {
        assert_eq!(ErrorCode::from_number(code as u16), code);
        let reply = Reply::Error(Error::new(code, "No leader"));
        for line in ["c f k", "m f k l", "s f k", "unset f k"] {
            let [text, resp] = in_text_and_resp(line).map(|input| rendered(&input, &reply));
            assert_eq!(text, "Client Error: No leader\n");
            assert_eq!(resp, format!("{prefix} No leader\r\n"));
        }
        for command in ["BF.EXISTS", "BF.MEXISTS", "BF.ADD", "CF.COUNT", "CF.DEL", "EXISTS"] {
            let input = resp::encode(&[command, "f", "k"].map(Vec::from));
            assert_eq!(rendered(&input, &reply), format!("{prefix} No leader\r\n"));
        }
    }
}
