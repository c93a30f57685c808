// Command bench races the client against its peers.
package main

func main() {}
