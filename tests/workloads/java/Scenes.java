import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.ReentrantLock;
import java.util.zip.CRC32;

/** Usage: Scenes SCENE SECONDS [FILE]. It compiles from JDK 8 on. */
public final class Scenes {
    private static final Object[] VALUES = {"", 1};
    private static final IllegalStateException FAILURE = new IllegalStateException();
    static int sum;

    private Scenes() {}

    static void inner() {
        Oracle.burn(30_000);
    }

    static void middle() {
        inner();
    }

    static void outer() {
        middle();
    }

    static void descend(int depth) {
        if (depth > 1) descend(depth - 1);
        else Oracle.burn(1_000_000);
    }

    static void sortInStream() {
        List<Integer> numbers = Arrays.asList(2, 1);
        numbers.stream().sorted((a, b) -> {
            Oracle.burn(1_500_000);
            return a - b;
        }).toArray();
    }

    static int check(Object value) {
        return (value instanceof Comparable ? 1 : 0) + (value instanceof CharSequence ? 2 : 0);
    }

    static int stayInterpreted(Object value) {
        return check(value);
    }

    static void fail() {
        throw FAILURE;
    }

    /** Its time goes into calls, and so into prologues, adapters and stubs. */
    static void callOften() {
        for (int call = 0; call < 1000; call++) {
            try {
                sum += stayInterpreted(VALUES[call & 1]) + check(VALUES[call & 1]);
                if (call % 500 == 0) fail();
            } catch (IllegalStateException expected) {
                sum = 0;
            }
        }
    }

    static native void dropArchive();

    static void sortAfterReclaim() {
        sortInStream();
        if (Oracle.isTracing) dropArchive();
    }

    static native void callBack();

    static void calledBack() {
        Oracle.burn(500_000);
    }

    static final class Loader extends ClassLoader {
        Runnable twin(byte[] template, int number) {
            String text = new String(template, StandardCharsets.ISO_8859_1);
            byte[] code = text.replace("Twin0", "Twin" + number).getBytes(StandardCharsets.ISO_8859_1);
            try {
                return (Runnable) defineClass(null, code, 0, code.length).getConstructor().newInstance();
            } catch (ReflectiveOperationException error) {
                throw new IllegalStateException(error);
            }
        }
    }

    /** Each name has a line of its own, so a stale one gives a stack that never was. */
    static void churn(byte[] template) {
        for (int number = 0; number < 4; number++) {
            Runnable twin = new Loader().twin(template, number);
            for (int run = Oracle.isTracing ? 1 : 8; run > 0; run--) {
                if (number == 0) twin.run();
                else if (number == 1) twin.run();
                else if (number == 2) twin.run();
                else twin.run();
            }
            twin = null;
            if (number != 1) System.gc();
        }
    }

    static void checksum(byte[] bytes) {
        new CRC32().update(bytes, 0, bytes.length);
    }

    static void awaitWork(BlockingQueue<Object> queue) {
        try {
            queue.take();
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    static void awaitLock(ReentrantLock lock) {
        lock.lock();
    }

    static void block(double seconds) throws InterruptedException {
        ReentrantLock lock = new ReentrantLock();
        lock.lock();
        Thread[] threads = {
            new Thread(() -> awaitWork(new LinkedBlockingQueue<>())), new Thread(() -> awaitLock(lock)),
        };
        for (Thread thread : threads) {
            thread.setDaemon(true);
            thread.start();
            while (thread.getState() != Thread.State.WAITING) Thread.yield();
        }
        System.out.println("blocked");
        Thread.sleep((long) (seconds * 1000));
    }

    static void yieldDeep(int depth) {
        if (depth > 1) {
            yieldDeep(depth - 1);
            return;
        }
        Thread.yield();
        Oracle.burn(1_000_000);
    }

    /** A virtual thread has no CPU clock, so it does a fixed amount of work, which takes about so long. */
    static void inVirtualThread(double seconds) throws ReflectiveOperationException, InterruptedException {
        CountDownLatch done = new CountDownLatch(1);
        Runnable task = () -> {
            for (int run = 0; run < seconds * 6000; run++) outer();
            for (int run = 0; run < seconds * 180; run++) yieldDeep(400);
            done.countDown();
        };
        Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        done.await();
    }

    public static void main(String[] words) throws Exception {
        double seconds = Double.parseDouble(words[1]);
        switch (words[0]) {
            case "plain":
                Oracle.repeat(seconds, 30, Scenes::outer);
                break;
            case "calls":
                Oracle.repeat(seconds, 20, Scenes::callOften);
                break;
            case "deep":
                Oracle.repeat(seconds, 1, () -> descend(900));
                break;
            case "library":
                Oracle.repeat(seconds, 1, Scenes::sortInStream);
                break;
            case "reclaimed":
                System.load(words[2]);
                Oracle.repeat(seconds, 1, Scenes::sortAfterReclaim);
                break;
            case "native":
                System.load(words[2]);
                Oracle.repeat(seconds, 2, Scenes::callBack);
                break;
            case "churn":
                byte[] template = Files.readAllBytes(Paths.get(words[2]));
                Oracle.repeat(seconds, 1, () -> churn(template));
                break;
            case "intrinsic":
                byte[] bytes = new byte[1 << 16];
                Oracle.repeat(seconds, 100, () -> checksum(bytes));
                break;
            case "blocked":
                block(seconds);
                break;
            case "virtual":
                inVirtualThread(seconds);
                break;
            default:
                throw new IllegalArgumentException(words[0]);
        }
    }
}
