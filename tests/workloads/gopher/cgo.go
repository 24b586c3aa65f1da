package main

// void into_c(double seconds);
// void through_c(double seconds);
// void from_c_thread(double seconds);
import "C"

func init() {
	modes["into-c"] = intoC
	modes["through-c"] = throughC
	modes["c-thread"] = func(seconds float64) { C.from_c_thread(C.double(seconds)) }
}

func intoC(seconds float64) { C.into_c(C.double(seconds)) }

func throughC(seconds float64) { C.through_c(C.double(seconds)) }

//export backInGo
func backInGo(seconds C.double) { outer(float64(seconds)) }
