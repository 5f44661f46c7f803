// go-redis with its default settings, against the server on PORT.
package clients

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	redis "gopkg.in/redis.v5"
)

func connect(t *testing.T) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Getenv("PORT")})
	t.Cleanup(func() {
		client.FlushDb()
		client.Close()
	})
	return client
}

func expect(t *testing.T, wanted string) func(interface{}, error) {
	return func(got interface{}, err error) {
		t.Helper()
		if err != nil || fmt.Sprint(got) != wanted {
			t.Fatalf("wanted %s, got %v and the error %v", wanted, got, err)
		}
	}
}

func TestScriptsAreSentOnceTheirDigestsFail(t *testing.T) {
	client, keys := connect(t), []string{"f"}
	add := redis.NewScript(`return redis.call("BF.ADD", KEYS[1], ARGV[1])`)
	check := redis.NewScript(`return {redis.call("BF.MEXISTS", KEYS[1], unpack(ARGV)), #ARGV}`)
	digest := check.Load(client).Val()
	expect(t, "OK")(client.ScriptFlush().Result())
	expect(t, "[false]")(client.ScriptExists(digest).Result())
	expect(t, "1")(add.Run(client, keys, "ann").Result())
	expect(t, "0")(add.EvalSha(client, keys, "ann").Result())
	expect(t, "[[1 0] 2]")(check.Run(client, keys, "ann", "bo").Result())
	expect(t, "[true]")(client.ScriptExists(digest).Result())
}

func TestKeysAndErrors(t *testing.T) {
	client := connect(t)
	add := redis.NewCmd("BF.ADD", "old", "ann")
	client.Process(add)
	expect(t, "1")(add.Result())
	expect(t, "true")(client.RenameNX("old", "new").Result())
	expect(t, "true")(client.Expire("new", time.Hour).Result())
	if err := client.Eval("return nil", nil).Err(); err != redis.Nil {
		t.Fatal(err)
	}
	err := client.Eval("while true do end", nil).Err()
	if err == nil || !strings.Contains(err.Error(), "stopped") {
		t.Fatal(err)
	}
}
